"""The shapes of a data set, from which its networks are built. This module needs no torch."""

import math
from typing import Literal

import msgspec

DAY = 86_400
PADDING = 0  # the row of every table that fills up short lists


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
    rarer: int | None = None  # how many training rows differ from the commonest label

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


class Span(msgspec.Struct):
    """Floats that a feature hands to the network. Those of an unknown value are NaN.

    numbers  on a scale of about 1
    vector   of unit length; it is also compared with the other vectors of its size
    words    hashes, which are only compared with those of other texts
    instant  in days; the network takes the age, and standardizes its logarithm
    now      the instant of the slate
    """

    form: Literal["numbers", "vector", "words", "instant", "now"]
    size: int
    center: float = 0.0
    scale: float = 1.0
    start: int = 0

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + self.size)


class SideLayout(msgspec.Struct):
    """The user, the item or the candidate: codes that index an embedding table, and floats."""

    rows: int
    id_rows: int  # those of the id, which is the first field, end here
    widths: list[int]  # the codes of each field that has some; a list has several
    unknown: list[int]  # each such field's row for unknown values
    spans: list[Span] = []  # all but the numbers
    numbers: int = 0  # they are the last floats

    @property
    def compared(self) -> int:
        """How many floats come before the numbers."""
        return sum(span.size for span in self.spans)

    def of(self, form: str) -> list[Span]:
        return [span for span in self.spans if span.form == form]


class CrossLayout(msgspec.Struct):
    """What a candidate is compared with the user's history by, and the scale of the results."""

    keys: list[int]  # how many an item has: for its id, then for each attribute that groups items
    context: int  # how many context features
    centers: list[float] = []  # those of the slate, then those of each item
    scales: list[float] = []
    numbers: int = 0  # how many of the item's first numbers are held against those of past items


class Layout(msgspec.Struct):
    user: SideLayout
    item: SideLayout
    candidate: SideLayout
    category: int | None  # which of the item's fields with codes
    recent: int  # how many of the user's last items there are
    outcomes: list[Outcome]
    crosses: CrossLayout | None = None

    @property
    def item_traits(self) -> int:
        """How many of an item's first floats are compared with anything."""
        return self.item.compared + (self.crosses.numbers if self.crosses else 0)

    @property
    def outputs(self) -> list[int]:
        return [outcome.outputs for outcome in self.outcomes]
