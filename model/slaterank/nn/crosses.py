"""Crosses: each candidate against the user's history, and against what others have done lately.

These are the features that a team would write by hand, such as "clicked this brand twice today".
Nothing here is learnt. So the training set holds the results, and serving runs this same code.
"""

import torch
from torch import Tensor, nn

from slaterank.features.counters import HALF_LIVES_H
from slaterank.features.layout import Layout
from slaterank.features.windows import POSITIVE, RECENT
from slaterank.nn.embedding import known

FADING_PER_HOUR = (6.0, 1 / 24, 0.0)  # half-lives of ten minutes, a day, and for ever
MOST_TASKS = 3
OUTCOME_LIMIT = 5.0  # in mean absolute deviations
PRIOR_EVENTS, PRIOR_SHOWINGS = 2.0, 10.0
LIMIT = 6.0  # in standard deviations
LONGEST_H = 24.0 * 30


class Crosses(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        assert layout.crosses
        self.keys, self.tasks = layout.crosses.keys, len(layout.outcomes)
        self.vectors, outcomes = layout.item.of("vector"), layout.outcomes[:MOST_TASKS]
        self.mean = nn.Buffer(torch.tensor([o.mean for o in outcomes]), persistent=False)
        self.scale = nn.Buffer(torch.tensor([o.scale for o in outcomes]), persistent=False)
        self.fading = nn.Buffer(torch.tensor(FADING_PER_HOUR), persistent=False)
        self.counter_fading = nn.Buffer(1 / torch.tensor(HALF_LIVES_H), persistent=False)
        sums = 1 + len(FADING_PER_HOUR) * (1 + len(outcomes))
        self.of_slate = (1 + layout.crosses.context) * sums + 2
        self.of_item = len(self.keys) * (sums + 2 * len(HALF_LIVES_H))
        self.of_item += len(self.vectors) * 2 * len(FADING_PER_HOUR)
        count = self.of_slate + self.of_item
        self.centers = nn.Buffer(
            torch.tensor(layout.crosses.centers or [0.0] * count), persistent=False
        )
        self.scales = nn.Buffer(
            torch.tensor(layout.crosses.scales or [1.0] * count), persistent=False
        )

    def forward(
        self,
        past_floats: Tensor,
        past_keys: Tensor,
        past_vectors: Tensor,
        keys: Tensor,
        floats: Tensor,
        counters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The past is as in `Past`. The candidates have keys and the item side's floats [slates,
        items, ...], and counters [slates, items, 1 + groupings, age in hours and faded sums].

        -> numbers of the slate [slates, of_slate], and of each item [slates, items, of_item]
        """
        role, age = past_floats[..., :1], past_floats[..., 1:2]
        outcomes, context = (
            past_floats[..., 2 : 2 + len(self.mean)],
            past_floats[..., 2 + self.tasks :],
        )
        surprise = known((outcomes - self.mean) / self.scale).clamp(-OUTCOME_LIMIT, OUTCOME_LIMIT)
        shown = (role == RECENT) * 0.5 ** (age * self.fading)  # [slates, events, half-lives]
        weighed = (surprise.unsqueeze(-1) * shown.unsqueeze(-2)).flatten(-2)
        events = torch.cat([(role == POSITIVE).float(), shown, weighed], -1)

        matching = torch.cat([torch.ones_like(role), context], -1).mT
        counts = torch.cat([role > 0, (role > 0) & (surprise[..., :1] > 0)], -1)
        idle = torch.where(counts, age, LONGEST_H).amin(1).clamp(max=LONGEST_H)
        of_slate = torch.cat([self._summary(matching @ events).flatten(1), (60 * idle).log1p()], -1)

        sums = [
            self._matches(own, past) @ events
            for own, past in zip(
                keys.split(self.keys, -1), past_keys.split(self.keys, -1), strict=True
            )
        ]
        of_item = [self._summary(torch.stack(sums, -2)).flatten(-2), self._trends(counters)]
        pulls = torch.cat([shown, shown * surprise[..., :1].relu()], -1).mT
        for span, past in zip(
            self.vectors, past_vectors.split([s.size for s in self.vectors] or 1, -1), strict=False
        ):
            tastes = pulls @ past / (pulls.sum(-1, keepdim=True) + 1)
            of_item.append(known(floats[..., span.place]) @ tastes.mT)
        return of_slate, torch.cat(of_item, -1)

    def standardized(self, of_slate: Tensor, of_item: Tensor) -> tuple[Tensor, Tensor]:
        """They stay near the range that training saw."""
        sizes = [self.of_slate, self.of_item]
        first, second = (
            ((values - center) / scale).clamp(-LIMIT, LIMIT)
            for values, center, scale in zip(
                (of_slate, of_item),
                self.centers.split(sizes),
                self.scales.split(sizes),
                strict=True,
            )
        )
        return first, second

    @staticmethod
    def _matches(own: Tensor, past: Tensor) -> Tensor:
        """Whether two items share a key: [slates, items, keys] and [slates, events, keys]
        -> [slates, items, events]"""
        first, *others = (
            mine.unsqueeze(2) == theirs.unsqueeze(1)
            for mine in own.unbind(-1)
            for theirs in past.unbind(-1)
        )
        for other in others:
            first = first | other
        return first.float()

    def _summary(self, sums: Tensor) -> Tensor:
        """How often, and how much better than usual: [..., sums] -> the same shape"""
        first = 1 + len(self.fading)
        spread = (sums[..., 1:first] + PRIOR_EVENTS).sqrt()
        better = sums[..., first:] / torch.cat([spread] * len(self.mean), -1)
        return torch.cat([(1 + sums[..., :first]).log(), better], -1)

    def _trends(self, counters: Tensor) -> Tensor:
        fade = (-0.693147 * counters[..., :1] * self.counter_fading).exp()
        shown, outcomes = (each * fade for each in counters[..., 1:].chunk(2, -1))
        better = (outcomes - self.mean[0] * shown) / (shown + PRIOR_SHOWINGS) / self.scale[0]
        return torch.cat([(1 + shown).log(), better], -1).flatten(-2)
