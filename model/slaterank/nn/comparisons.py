"""What follows from holding one side against another: shared words, cosines and ages.

Nothing here is learnt, so a word counts even if training never saw it.
"""

from itertools import combinations, product

from torch import Tensor, nn

from slaterank.features.layout import Layout, Span

LIMIT = 4.0  # in standard deviations, so that an age stays near those that training saw


class Comparisons(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        sides = layout.user, layout.item, layout.candidate

        def across(form: str) -> list[tuple[int, Span, int, Span]]:
            return [
                (one, first, other, second)
                for one, other in combinations(range(len(sides)), 2)
                for first, second in product(sides[one].of(form), sides[other].of(form))
            ]

        self.texts = [pair for pair in across("words") if pair[0] == 0]
        self.vectors = [pair for pair in across("vector") if pair[1].size == pair[3].size]
        self.instants = [(n, span) for n, side in enumerate(sides) for span in side.of("instant")]
        self.now = layout.user.of("now")
        self.sent = slice(layout.candidate.compared, None) if layout.candidate.numbers else None
        likenesses = 2 * len(self.texts) + len(self.vectors)
        self.count = likenesses * (2 if self.sent else 1) + len(self.instants)

    def forward(self, *floats: Tensor) -> list[Tensor]:
        """The floats of the user [slates, 1, ...], the items and the candidates [slates, items,
        ...] -> `count` numbers [slates, items, 1], each NaN where a part of it is unknown"""
        found = []
        for one, asked, other, offered in self.texts:
            share = shared_words(floats[one][..., asked.place], floats[other][..., offered.place])
            found += [2 * share - 1, 2 * share.floor()]
        for one, first, other, second in self.vectors:
            products = floats[one][..., first.place] * floats[other][..., second.place]
            found.append(3 * products.sum(-1, keepdim=True))
        if self.sent and found:  # with no retrieval score, a likeness has to say more
            lacking = floats[2][..., self.sent].isnan().float().mean(-1, keepdim=True)
            found += [each * lacking for each in found]
        for side, span in self.instants:
            hours = 24 * (floats[0][..., self.now[0].place] - floats[side][..., span.place])
            found.append(((hours.asinh() - span.center) / span.scale).clamp(-LIMIT, LIMIT))
        return [each.expand(*floats[1].shape[:2], 1) for each in found]


def shared_words(asked: Tensor, offered: Tensor) -> Tensor:
    """The share of the `asked` words [slates, 1, words] that each item has: [slates, items, 1]"""
    same = (asked.mT == offered.flatten(1).unsqueeze(1)).float().sum(1)
    shared = same.view(offered.shape).sum(-1, keepdim=True)
    return shared / (~asked.isnan()).float().sum(-1, keepdim=True)
