"""The features that a team would make by hand for its trees, derived from the schema."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from slaterank.columns import TRAIN
from slaterank.evaluation.rivals.table import Column, Table
from slaterank.evaluation.rivals.tallies import MICROS_PER_HOUR, Clock, Keys, Tally
from slaterank.metrics import Array

MOST_TASKS, MOST_MEMBERS = 3, 4
MOST_FLAGS, MOST_CATEGORIES = 64, 500  # a feature with more values has only its counters
PRIOR_ROWS, PRIOR_CROSSED = 10, 3
LIKED_ITEMS = 20


class Matrix(NamedTuple):
    values: Array  # [rows, features]
    categorical: list[int]


class Recipe:
    def __init__(self, table: Table) -> None:
        self.table, logged = table, table.logged
        times = [logged["since"], *(logged[f"known {n}"] for n in range(len(table.params.tasks)))]
        self.columns, self.clock = list(table.columns()), Clock(logged["shown"], *times)
        self.since, *self.known = map(self.clock.after, times)
        self.counted = table.weights * ~logged["hidden"]
        self.user, self.item = (self._keys(logged[side][:, None]) for side in ("user", "item"))

    def matrix(self) -> Matrix:
        groups = [column.values for column in self.columns if column.values.ndim == 2]
        categories = [g[:, 0] for g in groups if g.shape[1] == 1 and g.max() < MOST_CATEGORIES]
        flags = (
            (lists == value).any(1)
            for lists in groups
            for value in range(min(lists.max() + 1, MOST_FLAGS) if lists.shape[1] > 1 else 0)
        )
        numbers = [column.values for column in self.columns if column.values.ndim == 1]
        hour = self.table.logged["shown"] // MICROS_PER_HOUR % 24
        known = (np.where(codes < 0, np.nan, codes) for codes in categories)
        features = chain(known, flags, numbers, [hour], self.table.compared().T, self._counters())
        values = np.stack([each.astype(np.float32) for each in chain(features, self._tastes())], 1)
        return Matrix(values, list(range(len(categories))))

    def rates(self, task: int) -> Array:
        """The user's rate times the item's."""
        return np.asarray(self._rate(self.user, task) * self._rate(self.item, task))

    def _counters(self) -> Iterator[Array]:
        logged, usual = self.table.logged, self._rate(self.item, 0)
        yield from self._history(self.item, self._rate(self.user, 0), 6, 48)
        yield from self._history(self.user, usual, 0.5)
        yield from self._crossed(logged["item"][:, None], usual)
        for column in filter(_is_counted, self.columns):
            groups = column.values[:, :MOST_MEMBERS]
            yield from self._crossed(groups, usual)
            if column.side == "item":
                yield from self._history(self._keys(groups), usual)

    def _history(self, keys: Keys, expected: Array, *hours: float) -> Iterator[Array]:
        """Showings and smoothed rates, for ever and over so many hours."""
        shown = self._shown(keys)
        yield from self._against(shown, expected, PRIOR_ROWS)
        for task in range(min(len(self.table.params.tasks), MOST_TASKS)):
            yield self._rate(keys, task)
        for span in hours:
            yield keys.by_row(shown.within(span).sum(self.counted))
            yield self._rate(keys, 0, span)

    def _crossed(self, groups: Array, expected: Array) -> Iterator[Array]:
        pairs = self.table.logged["user"][:, None] * (groups.max() + np.int64(1)) + groups
        shown = self._shown(self._keys(np.where(groups < 0, -1, pairs)))
        yield from self._against(shown, expected, PRIOR_CROSSED)

    def _against(self, shown: Tally, expected: Array, prior: float) -> Iterator[Array]:
        """How often, how much better than expected, and the hours since the last of each."""
        keys, count = shown.keys, shown.sum(self.counted)
        outcomes, values = self._outcomes(keys, 0)
        yield keys.by_row(count)
        yield keys.by_row(
            (outcomes.sum(values) - shown.sum(self.counted * expected)) / (count + prior)
        )
        yield from (keys.by_row(self._hours_since(t, t.back())) for t in (shown, outcomes))

    def _tastes(self) -> Iterator[Array]:
        """The cosine with the items that the user liked, at a half-life of ten minutes and none."""
        liked, rows = self._outcomes(self.user, 0)[0], self.user.rows
        for vectors, profile in self.table.vectors():
            own, sums = vectors[profile[rows]], np.zeros((2, 2, len(rows)))
            for steps in range(1, LIKED_ITEMS + 1):
                past = liked.back(steps)
                at = np.flatnonzero(past >= 0)
                cosine = np.einsum("ij,ij->i", own[at], vectors[profile[past[at]]])
                fresh = 0.5 ** (6 * self._hours_since(liked, past)[at])
                sums[:, :, at] += [[cosine * fresh, fresh], [cosine, np.ones(len(at))]]
            yield from (self.user.by_row(total / (weight + 1)) for total, weight in sums)

    def _rate(self, keys: Keys, task: int, hours: float | None = None) -> Array:
        shown, (outcomes, values) = self._shown(keys), self._outcomes(keys, task)
        if hours:
            shown, outcomes = shown.within(hours), outcomes.within(hours)
        total = outcomes.sum(values) + PRIOR_ROWS * self._means[task]
        return keys.by_row(total / (shown.sum(self.counted) + PRIOR_ROWS))

    @cached_property
    def _means(self) -> list[float]:
        """Of each task, for an impression in training."""
        table = self.table
        weights = table.weights * table.data.holds(TRAIN).numpy()[table.rows]
        outcomes = (table.logged[f"outcome {task}"] for task in range(len(self.known)))
        return [float(values @ weights / max(weights.sum(), 1)) for values in outcomes]

    def _keys(self, keys: Array) -> Keys:
        return Keys(keys, self.clock)

    def _shown(self, keys: Keys) -> Tally:
        return Tally.of(keys, self.since, self.counted > 0)

    def _outcomes(self, keys: Keys, task: int) -> tuple[Tally, Array]:
        values = self.table.logged[f"outcome {task}"] * self.counted
        return Tally.of(keys, self.known[task], values != 0), values

    def _hours_since(self, tally: Tally, past: Array) -> Array:
        shown = self.table.logged["shown"]
        hours = np.maximum(shown[tally.keys.rows] - shown[past], 0) / MICROS_PER_HOUR
        return np.where(past >= 0, hours, np.nan)


def _is_counted(column: Column) -> bool:
    return column.values.ndim == 2 and column.side != "user"
