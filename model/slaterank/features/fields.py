"""Fields turn the values of one feature into rows of an embedding table.

Each field owns a run of rows, of which the first, `unknown`, stands for missing and rare values.
`one` serves a request and `many` a table; both go through the same lookup.
"""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slaterank.columns import ITEM, USER
from slaterank.features.source import Row

Codes = NDArray[np.int32]

PADDING = 0  # the row of every table that fills up short lists
PRIOR_COUNT = 5  # how many outcomes' worth of the overall rate go into each rate
_WHOLE = re.compile(r"(-?\d+)\.0+")


def spelling(category: str) -> str:
    """What `True`, `TRUE` and JSON's `true` have in common; and `5.0` and `5`."""
    text = category.strip()
    if (word := text.lower()) in ("true", "false"):
        return word
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


class Vocabulary(msgspec.Struct, tag=True, dict=True):
    """A category, or the first `width` of a list of categories. Every value from logs, feedback,
    Redis or a request ends here, so here is where its spellings meet. Ids stay as given."""

    column: str
    unknown: int
    values: list[str]
    is_list: bool = False
    width: int = 1

    @property
    def end(self) -> int:
        return self.unknown + 1 + len(self.values)

    @property
    def holds_ids(self) -> bool:
        return self.column in (USER, ITEM)

    @cached_property
    def rows(self) -> dict[str | None, int]:
        rows = {value: row for row, value in enumerate(self.values, self.unknown + 1)}
        spelt = {} if self.holds_ids else {spelling(v): rows[v] for v in reversed(rows)}
        return dict((spelt | rows).items())

    def look_up(self, values: Iterable[str | None]) -> list[int]:
        find, unknown = self.rows.get, self.unknown
        if self.holds_ids:
            return [find(value, unknown) for value in values]
        return [find(value) or find(value and spelling(value), unknown) for value in values]

    def look_up_array(self, values: pa.Array) -> Codes:
        distinct = values.cast(pa.string()).dictionary_encode(null_encoding="encode")
        rows = np.array(self.look_up(distinct.dictionary.to_pylist()), np.int32)
        codes: Codes = rows[distinct.indices.to_numpy()]
        return codes

    def one(self, row: Row) -> list[int]:
        value = row.get(self.column)
        if not self.is_list:
            return self.look_up([value])
        codes = self.look_up((value or [None])[: self.width])
        return codes + [PADDING] * (self.width - len(codes))

    def many(self, table: pa.Table) -> Codes:
        if not self.is_list:
            return self.look_up_array(column(table, self.column, pa.string()))[:, None]
        lists = column(table, self.column, pa.list_(pa.string()))
        codes = padded(lists, self.look_up_array, self.width, PADDING)
        codes[codes[:, 0] == PADDING, 0] = self.unknown
        return codes


class Bins(msgspec.Struct, tag=True, dict=True):
    """A number, cut at training values, so that every bin is trained whatever the scale.

    A rate with a `count` column is first shrunk towards `prior`: 1 of 1 is not 1,000 of 1,000.
    """

    column: str
    unknown: int
    starts: list[float]
    count: str | None = None
    prior: float = 0.0

    @property
    def width(self) -> int:
        return 1

    @property
    def end(self) -> int:
        return self.unknown + 1 + len(self.starts)

    @cached_property
    def _cuts(self) -> tuple[NDArray[np.float64], Codes]:
        # NaN sorts after infinity, and so lands on the last entry.
        bins = list(range(self.unknown + 1, self.end)) or [self.unknown]
        return np.array([*self.starts[1:], np.inf]), np.array([*bins, self.unknown], np.int32)

    def look_up(self, values: Any) -> Any:
        edges, rows = self._cuts
        return rows[edges.searchsorted(values, "right")]

    def _read(self, read: Callable[[str], Any]) -> Any:
        if self.count is None:
            return read(self.column)
        count = read(self.count)
        return (read(self.column) * count + self.prior * PRIOR_COUNT) / (count + PRIOR_COUNT)

    def numbers(self, table: pa.Table) -> NDArray[np.float64]:
        return np.asarray(self._read(lambda name: floats(column(table, name, pa.float64()))))

    def one(self, row: Row) -> list[int]:
        return [self.look_up(self._read(lambda name: _or_nan(row.get(name))))]

    def many(self, table: pa.Table) -> Codes:
        codes: Codes = self.look_up(self.numbers(table))[:, None]
        return codes


Field = Vocabulary | Bins


def column(table: pa.Table, name: str, kind: pa.DataType) -> pa.Array:
    """The column as one array; all null if the table lacks it."""
    if name not in table.column_names:
        return pa.nulls(len(table), kind)
    return table[name].cast(kind, safe=False).combine_chunks()


def floats(values: pa.Array) -> NDArray[np.float64]:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def padded(
    lists: pa.Array,
    convert: Callable[[pa.Array], NDArray[Any]],
    width: int,
    fill: float,
    *,
    from_end: bool = False,
) -> NDArray[Any]:
    """The first or last `width` values of each list, converted, as a matrix [lists, width]."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()[:, None]
    values = convert(lists.flatten())
    steps = np.arange(width)
    ends = lengths.cumsum(axis=0)
    places = ends - 1 - steps if from_end else ends - lengths + steps
    return np.append(values, values.dtype.type(fill))[np.where(steps < lengths, places, -1)]


def _or_nan(value: float | None) -> float:
    return np.nan if value is None else value
