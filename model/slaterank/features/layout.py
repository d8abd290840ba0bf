"""The shapes of a data set, from which its networks are built. This module needs no torch."""

import math
from typing import Literal

import msgspec


class Outcome(msgspec.Struct):
    """A task, with the statistics of its training labels."""

    name: str
    kind: Literal["binary", "regression", "graded"]
    given: str | None
    loss_weight: float
    mean: float
    size: float  # the mean absolute value
    center: float
    scale: float  # the mean absolute deviation, which a heavy tail upsets less than the variance
    levels: list[float]  # of a graded task
    lowest: float = 0.0  # no prediction is lower
    reach: float | None = None  # a regression label counts as no further than this from `center`

    @property
    def bounds(self) -> tuple[float, float]:
        reach = self.reach or math.inf
        return self.center - reach, self.center + reach

    @property
    def outputs(self) -> int:
        """A graded task has a logit for reaching each level but the lowest."""
        return len(self.levels) - 1 if self.kind == "graded" else 1

    def score_weight(self, declared: float | None) -> float:
        if declared is not None:
            return declared
        return 1.0 if self.kind == "binary" else 1 / self.size


class SideLayout(msgspec.Struct):
    """The user side or the item side: an embedding table and the fields that index it."""

    rows: int
    widths: list[int]  # the slots of each field; a list has several
    unknown: list[int]  # each field's row for unknown values

    @property
    def id_rows(self) -> int:
        """The id is the first field, and its rows end here."""
        return self.unknown[1] if self.fields > 1 else self.rows

    @property
    def fields(self) -> int:
        return len(self.widths)


class Layout(msgspec.Struct):
    user: SideLayout
    item: SideLayout
    category: int | None  # which item field
    recent: int  # how many of the user's last items there are
    outcomes: list[Outcome]

    @property
    def outputs(self) -> list[int]:
        return [outcome.outputs for outcome in self.outcomes]
