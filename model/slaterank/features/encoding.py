"""The one encoder: it serves training and serving, and travels in the archive."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank import columns
from slaterank.features.fields import PADDING, Codes, Field, Vocabulary, column, floats, padded
from slaterank.features.layout import Layout, Outcome, SideLayout
from slaterank.features.source import Row

FILE = "encoder.json"


class UserInputs(NamedTuple):
    """The user side of some slates or requests. Recent items run from the newest back."""

    user: Codes  # [slates, user slots]
    recent: Codes  # [slates, recent, 1 or 2]: rows of the item table, for the id and the category
    recent_outcomes: NDArray[np.float32]  # [slates, recent, tasks]; NaN where there is none


class Encoder(msgspec.Struct):
    """The first field of each side is its id. Context counts as part of the user side."""

    user: list[Field]
    item: list[Field]
    category: int | None  # which item field
    recent: int
    outcomes: list[Outcome]

    @classmethod
    def load(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / FILE).read_bytes(), type=cls)

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.encode(self))

    @property
    def layout(self) -> Layout:
        def side(fields: list[Field]) -> SideLayout:
            widths, unknown = [f.width for f in fields], [f.unknown for f in fields]
            return SideLayout(fields[-1].end, widths, unknown)

        return Layout(side(self.user), side(self.item), self.category, self.recent, self.outcomes)

    def items(self, table: pa.Table) -> Codes:
        """[rows, item slots]"""
        return np.hstack([field.many(table) for field in self.item])

    def labels(self, table: pa.Table) -> NDArray[np.float32]:
        """[rows, tasks]; NaN where a task was not observed."""
        labels = [column(table, columns.label(o.name), pa.float64()) for o in self.outcomes]
        return np.stack([floats(label) for label in labels], axis=1, dtype=np.float32)

    def users(self, table: pa.Table) -> UserInputs:
        def last(name: str, kind: pa.DataType, convert: Any, fill: float) -> NDArray[Any]:
            lists = column(table, name, pa.list_(kind))
            return padded(lists, convert, self.recent, fill, from_end=True)

        recent = [last(name, pa.string(), f.look_up_array, PADDING) for name, f in self._recent()]
        outcomes = [
            last(columns.recent(o.name), pa.float32(), floats, np.nan) for o in self.outcomes
        ]
        user = np.hstack([field.many(table) for field in self.user])
        return UserInputs(user, np.stack(recent, axis=2), np.stack(outcomes, axis=2))

    def one_user(self, row: Row) -> UserInputs:
        """What `users` gives for a table of this one row, without the cost of making a table."""

        def last(name: str) -> Any:
            return (row.get(name) or [])[: -self.recent - 1 : -1]

        lists = self._recent()
        recent = np.full((1, self.recent, len(lists)), PADDING, np.int32)
        for slot, (name, field) in enumerate(lists):
            codes = field.look_up(last(name))
            recent[0, : len(codes), slot] = codes
        outcomes = np.full((1, self.recent, len(self.outcomes)), np.nan, np.float32)
        for slot, outcome in enumerate(self.outcomes):
            values = last(columns.recent(outcome.name))
            outcomes[0, : len(values), slot] = values
        user = [code for field in self.user for code in field.one(row)]
        return UserInputs(np.array([user], np.int32), recent, outcomes)

    def _recent(self) -> list[tuple[str, Vocabulary]]:
        fields = {columns.RECENT_ITEMS: self.item[0]}
        if self.category is not None:
            fields[columns.RECENT_CATEGORIES] = self.item[self.category]
        return [(name, field) for name, field in fields.items() if isinstance(field, Vocabulary)]
