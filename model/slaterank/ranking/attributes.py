"""The items' attributes as they were given, for rules to test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank.columns import ITEM
from slaterank.config.rules import Bounds, Value
from slaterank.config.schema import Schema
from slaterank.features.encoding import values_of
from slaterank.features.kinds import KINDS
from slaterank.features.kinds.category import Category
from slaterank.features.messages import RequestError

FLAGS = ("true", "1", "t", "yes"), ("false", "0", "f", "no")  # the first two stand for all four

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Cell = tuple[str | None, ...]  # an item's values of a category; `(None,)` if it has none


class Attributes:
    """Numbers and times have bounds. Categories are compared in their common spelling."""

    def __init__(self, schema: Schema) -> None:
        kinds = [(feature, KINDS[feature.kind]) for feature in schema.profile("item")]
        self.features = {f.name: f for f, kind in kinds if kind.groups or kind.stored == "DOUBLE"}
        self.values: dict[str, NDArray[Any]] = {
            f.column: np.zeros(0, object if KINDS[f.kind].groups else float)
            for f in self.features.values()
        }
        self._cells: dict[Cell, Cell] = {}  # so that items share them

    def read(self, items: pa.Table) -> dict[str, NDArray[Any]]:
        return {
            column: np.fromiter(map(self._cell, values_of(items, column)), object, len(items))
            if held.dtype == object
            else values_of(items, column).astype(float)
            for column, held in self.values.items()
        }

    def match(
        self,
        name: str,
        asked: list[Value] | Value | Bounds,
        ids: Sequence[str],
        rows: Rows,
        at: str,
    ) -> Mask:
        """`at` names the rule, for errors."""
        if name != ITEM and name not in self.features:
            known = ", ".join([ITEM, *self.features])
            raise RequestError(f"`{at}.{name}` is no attribute that rules can use; known: {known}.")
        try:
            if not isinstance(asked, Bounds):
                return self._has(name, asked, ids, rows)
            found = ~self._has(name, asked.excluded, ids, rows)
            for bound, holds in (asked.min, np.greater_equal), (asked.max, np.less_equal):
                if bound is not None:
                    found &= holds(self._numbers(name, rows), self._parsed(name, [bound])[0])
        except ValueError as error:
            raise RequestError(f"`{at}.{name}`: {str(error).partition(' - at ')[0]}.") from None
        return found

    def _has(self, name: str, asked: list[Value] | Value, ids: Sequence[str], rows: Rows) -> Mask:
        wanted = asked if isinstance(asked, list) else [asked]
        if not wanted:
            return np.zeros(len(rows), bool)
        if name not in self.features:
            return np.fromiter(map({*map(str, wanted)}.__contains__, ids), bool, len(ids))
        held = self.values[self.features[name].column].take(rows)
        if held.dtype != object:
            numbers = self._parsed(name, wanted)
            return np.where(np.isnan(held), np.isnan(numbers).any(), np.isin(held, numbers))
        spelt = {value and Category.spelling(value) for value in Category.parse(wanted, None)}
        spelt = spelt.union(*(same for same in FLAGS if not spelt.isdisjoint(same[:2])))
        return ~np.fromiter(map(spelt.isdisjoint, held), bool, len(held))

    def _numbers(self, name: str, rows: Rows) -> NDArray[Any]:
        if name not in self.features or KINDS[self.features[name].kind].groups:
            raise ValueError("`min` and `max` are for numbers and times")
        numbers: NDArray[Any] = self.values[self.features[name].column].take(rows)
        return numbers

    def _parsed(self, name: str, values: list[Any]) -> NDArray[np.float64]:
        return np.array(KINDS[self.features[name].kind].parse(values, None), float)

    def _cell(self, value: Any) -> Cell:
        members = [value] if isinstance(value, str) else () if value is None else value
        cell = tuple(map(Category.spelling, filter(None, members))) or (None,)
        return self._cells.setdefault(cell, cell)
