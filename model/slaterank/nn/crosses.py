"""Crosses: each candidate against the user's history, and against what others have done lately.

These are the features that a team would write by hand, such as "clicked this brand twice today".
Nothing here is learnt. So the training set holds the results, and serving runs this same code.
Columns are picked by products with fixed matrices, which is much faster than to slice narrow ones.
"""

import math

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
        self.mean = _fixed(torch.tensor([o.mean for o in outcomes]))
        self.scale = _fixed(torch.tensor([o.scale for o in outcomes]))
        self.fading = _fixed(-math.log(2) * torch.tensor(FADING_PER_HOUR))
        priors = torch.tensor([[PRIOR_SHOWINGS], [1.0]])  # of what was shown, and of what was liked
        self.priors = _fixed(priors.repeat_interleave(len(FADING_PER_HOUR), 0))
        self.trends = Trends(len(self.keys), outcomes[0].mean, outcomes[0].scale)

        # An event adds to: the older positives, the showings at each half-life, and each task's
        # surprise at each half-life. `counts` gives each of these sums its number of events.
        fades, sums = len(FADING_PER_HOUR), 1 + len(FADING_PER_HOUR) * (1 + len(outcomes))
        self.counts = _fixed(torch.eye(sums)[:, [0, *(1 + n % fades for n in range(sums - 1))]])
        self.of_slate = (1 + layout.crosses.context) * sums + 2
        self.of_item = len(self.keys) * sums + self.trends.count + len(self.vectors) * 2 * fades
        self.of_item += layout.crosses.numbers
        self.numbers = slice(layout.item.compared, layout.item_traits)
        count = self.of_slate + self.of_item
        self.centers = _fixed(torch.tensor(layout.crosses.centers or [0.0] * count))
        self.scales = _fixed(torch.tensor(layout.crosses.scales or [1.0] * count))

    def forward(
        self,
        past_floats: Tensor,
        past_slots: Tensor,
        past_vectors: Tensor,
        slots: Tensor,
        floats: Tensor,
        counters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The past is as in `Past`, and slots as `slots_of` gives them. The candidates have the
        item side's floats [slates, items, ...], and counters as `Trends` takes them.

        -> numbers of the slate [slates, of_slate], and of each item [slates, items, of_item]
        """
        role, age = past_floats[..., :1], past_floats[..., 1:2]
        outcomes = past_floats[..., 2 : 2 + len(self.mean)]
        surprise = known((outcomes - self.mean) / self.scale).clamp(-OUTCOME_LIMIT, OUTCOME_LIMIT)
        shown = (role == RECENT) * (age @ self.fading[None]).exp()  # [slates, events, half-lives]
        weighed = (surprise.unsqueeze(-1) * shown.unsqueeze(-2)).flatten(-2)
        events = torch.cat([(role == POSITIVE).float(), shown, weighed], -1)

        same_context = torch.cat([torch.ones_like(role), past_floats[..., 2 + self.tasks :]], -1)
        counts = torch.cat([role > 0, (role > 0) & (surprise[..., :1] > 0)], -1)
        idle = torch.where(counts, age, LONGEST_H).amin(1).clamp(max=LONGEST_H)
        of_slate = [self._summary(same_context.mT @ events).flatten(1), (60 * idle).log1p()]

        of_item = [*self._by_key(events, past_slots, slots), *self.trends(counters)]
        pulls, start = torch.cat([shown, shown * surprise[..., :1].relu()], -1).mT, 0
        for span in self.vectors:
            past, start = past_vectors[..., start : start + span.size], start + span.size
            tastes = pulls @ past / (pulls.sum(-1, keepdim=True) + self.priors)
            of_item.append(known(floats[..., span.place] @ tastes.mT))
        if start < past_vectors.shape[-1]:
            seen = shown[..., -1:]
            leaning = (seen * surprise[..., :1]).mT @ past_vectors[..., start:]
            leaning = leaning / (seen.sum(1, keepdim=True) + PRIOR_SHOWINGS)
            of_item.append(known(floats[..., self.numbers]) * leaning)
        return torch.cat(of_slate, -1), torch.cat(of_item, -1)

    def standardized(self, of_slate: Tensor, of_item: Tensor) -> list[Tensor]:
        """They stay near the range that training saw."""
        sizes = [self.of_slate, self.of_item]
        scales = zip(self.centers.split(sizes), self.scales.split(sizes), strict=True)
        return [
            ((values - center) * (1 / scale)).clamp(-LIMIT, LIMIT)
            for values, (center, scale) in zip((of_slate, of_item), scales, strict=True)
        ]

    def columns_of(self, key: int | None, floats: slice) -> list[int]:
        """Which of an item's numbers come of one of its keys, or of some of its floats."""
        sums, trends, pulls = len(self.counts), len(HALF_LIVES_H), 2 * len(FADING_PER_HOUR)
        by_key = [
            n == key
            for size in (sums, trends, trends)
            for n in range(len(self.keys))
            for _ in range(size)
        ]
        by_vector = [span.place == floats for span in self.vectors for _ in range(pulls)]
        by_number = [floats.start == n for n in range(self.numbers.start, self.numbers.stop)]
        return [n for n, is_so in enumerate([*by_key, *by_vector, *by_number]) if is_so]

    def _by_key(self, events: Tensor, past_slots: Tensor, slots: Tensor) -> list[Tensor]:
        """For the id and each grouping, the events that share it: [slates, items, sums]

        An item with a list of values adds up what each of them has.
        """
        sums = events.new_zeros(past_slots.numel() + 1, events.shape[-1])
        for column in past_slots.long().unbind(-1):
            sums.index_add_(0, column.flatten(), events.flatten(0, 1))
        table, found = self._summary(sums), []
        for own in slots.split(self.keys, -1):
            first, *others = (nn.functional.embedding(column, table) for column in own.unbind(-1))
            found.append(sum(others, first))
        return found

    def _summary(self, sums: Tensor) -> Tensor:
        """How often, and how much better than usual. Both grow as a square root."""
        return sums / (sums @ self.counts + PRIOR_EVENTS).sqrt()


class Trends(nn.Module):
    """How much an item and its groups were shown lately, and how well they did."""

    def __init__(self, keys: int, mean: float, scale: float) -> None:
        super().__init__()
        fades = len(HALF_LIVES_H)
        age, shown, outcomes = torch.eye(1 + 2 * fades).split([1, fades, fades], 1)

        def for_each_key(columns: Tensor) -> Tensor:
            return _fixed(torch.block_diag(*[columns] * keys))

        self.fading = for_each_key(age * -math.log(2) / torch.tensor(HALF_LIVES_H))
        self.shown = for_each_key(shown)
        self.surprise = for_each_key((outcomes - mean * shown) / scale)
        self.count = 2 * keys * fades

    def forward(self, counters: Tensor) -> list[Tensor]:
        """counters [slates, items, keys, age in hours and faded sums]"""
        flat = counters.flatten(-2)
        fade = (flat @ self.fading).exp()
        shown = flat @ self.shown * fade + PRIOR_SHOWINGS
        return [shown.log(), flat @ self.surprise * fade / shown]


def _fixed(values: Tensor) -> Tensor:
    return nn.Buffer(values, persistent=False)
