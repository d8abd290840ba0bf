"""A kind of feature: how its values are read, stored, learnt and handed to the network."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.features.layout import Span
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading

Codes = NDArray[np.int32]
Floats = NDArray[np.float32]
Values = Sequence[Any] | NDArray[Any]
"""Stored values, one for each row. One that is unknown is None or, among numbers, NaN."""


class TrainingRows(Protocol):
    """The training rows of one side, as a kind learns from them."""

    @property
    def origin(self) -> float:
        """The time of the last of them. Like all times here, it is in seconds since 1970."""

    def sample(self, column: str) -> NDArray[Any]:
        """The numbers of some of them. Every column gives the same rows."""

    def counts(self, expression: str) -> Counter[str]:
        """For each value of some SQL, the number of impressions that have it, held-out ones too."""

    def vocabulary(self, counts: Counter[str], earlier: Sequence[str]) -> list[str]:
        """The values that get an embedding: the common ones, and those that had one before."""


class Kind(msgspec.Struct, kw_only=True, dict=True):
    """The class reads and stores values. An instance has learnt one feature, and encodes it.

    It may hand the network `codes`, a bag of rows of an embedding table, and a `span` of floats.
    It owns `rows` rows of that table from `unknown` on, of which the first is for unknown values.
    """

    stored: ClassVar[str]  # the SQL type: VARCHAR, DOUBLE, VARCHAR[] or FLOAT[]
    groups: ClassVar[bool] = False  # whether items that share a value form a group
    column: str
    unknown: int = 0

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        """SQL for the values in a column of text, and the rules that they must keep."""
        raise NotImplementedError

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        """The same for values from JSON, or a ValueError. `size` is that of the logs' lists."""
        raise NotImplementedError

    @classmethod
    def glance(cls, column: str) -> str:
        """SQL for one number or text that stands for a value, in checks and in reports."""
        return column

    @classmethod
    def members(cls, column: str) -> str:
        """SQL for a list of them, where a value has parts that are counted apart."""
        return f"[{cls.glance(column)}]"

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        """What an `earlier` one has learnt must keep its meaning, for a warm start."""
        raise NotImplementedError

    @property
    def rows(self) -> int:
        return 0

    @property
    def codes(self) -> int:
        return 0

    @property
    def span(self) -> Span | None:
        return None

    def values(self, read: Callable[[str], Values]) -> Values:
        return read(self.column)

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        """Fill in codes [values, codes], which start as padding, and floats [values, span]."""
        raise NotImplementedError

    def rows_in(self, earlier: Kind) -> list[int]:
        """For each of its rows, the row of `earlier` that meant the same."""
        return []
