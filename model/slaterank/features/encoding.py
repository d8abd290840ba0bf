"""The one encoder: it serves training and serving, and travels in the archive."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank import columns
from slaterank.features import format1
from slaterank.features.builtin import Id, Moment, Rate
from slaterank.features.kinds import KINDS
from slaterank.features.kinds.kind import Codes, Floats, Kind, Values
from slaterank.features.layout import PADDING, CrossLayout, Layout, Outcome, SideLayout
from slaterank.features.source import Row
from slaterank.features.usual import Usual

FILE = "encoder.json"
SIDES = ("user", "item", "candidate")
BUILT_IN: dict[str, type[Kind]] = {"id": Id, "moment": Moment, "rate": Rate, "bins": format1.Bins}


class Encoded(NamedTuple):
    codes: Codes  # [rows, codes]
    floats: Floats  # [rows, floats]


class Side:
    """Some features, and the place of each among the codes and the floats."""

    def __init__(self, fields: Sequence[Kind]) -> None:
        self.fields = fields
        coded = [field for field in fields if field.codes]
        spans = {n: field.span for n, field in enumerate(fields) if field.span}
        self._floats = 0
        for span in sorted(spans.values(), key=lambda span: span.form == "numbers"):
            span.start, self._floats = self._floats, self._floats + span.size
        ends = np.cumsum([0, *(field.codes for field in fields)]).tolist()
        self._codes = ends[-1]
        self.places = [
            (field, slice(ends[n], ends[n + 1]), spans[n].place if n in spans else slice(0))
            for n, field in enumerate(fields)
        ]
        self.layout = SideLayout(
            rows=PADDING + 1 + sum(field.rows for field in fields),
            id_rows=sum(field.unknown + field.rows for field in fields if isinstance(field, Id)),
            widths=[field.codes for field in coded],
            unknown=[field.unknown for field in coded],
            spans=[span for span in spans.values() if span.form != "numbers"],
            numbers=sum(span.size for span in spans.values() if span.form == "numbers"),
        )

    def of_values(self, read: Callable[[str], Values], rows: int) -> Encoded:
        codes, floats = encoded = self._blank(rows)
        for field, own_codes, own_floats in self.places:
            field.encode(field.values(read), codes[:, own_codes], floats[:, own_floats])
        return encoded

    def of_table(self, table: pa.Table) -> Encoded:
        """Each distinct text is encoded once. A column that the table lacks is unknown."""
        codes, floats = encoded = self._blank(len(table))
        for field, own_codes, own_floats in self.places:
            own = codes[:, own_codes], floats[:, own_floats]
            if field.column in table.column_names and table[field.column].type == pa.string():
                texts = table[field.column].combine_chunks().dictionary_encode("encode")
                once: list[Any] = [np.repeat(each[:1], len(texts.dictionary), 0) for each in own]
                field.encode(texts.dictionary.to_pylist(), *once)
                for every, distinct in zip(own, once, strict=True):
                    every[:] = distinct[texts.indices.to_numpy()]
            else:
                field.encode(field.values(lambda name: values_of(table, name)), *own)
        return encoded

    def _blank(self, rows: int) -> Encoded:
        codes = np.zeros((rows, self._codes), np.int32)
        return Encoded(codes, np.full((rows, self._floats), np.nan, np.float32))


class Encoder(msgspec.Struct, dict=True):
    """Users and items start with their id. Context counts as part of the user side."""

    user: list[Kind]
    item: list[Kind]
    candidate: list[Kind]
    attributes: int  # how many item fields after the id come from its profile; history follows
    category: int | None  # which item field
    recent: int
    outcomes: list[Outcome]
    crossed: dict[str, int] = {}  # the item attributes that history is compared by, and their keys
    crosses: CrossLayout | None = None
    usual: list[Usual] = []
    slate_items: int = 10  # how many the logs' slates have, on average

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved, kinds = msgspec.json.decode((folder / FILE).read_bytes()), KINDS | BUILT_IN
        saved = saved if "candidate" in saved else format1.upgraded(saved)
        for side in SIDES:
            saved[side] = [msgspec.convert(field, kinds[field["kind"]]) for field in saved[side]]
        saved["outcomes"] = msgspec.convert(saved["outcomes"], list[Outcome])
        saved["usual"] = msgspec.convert(saved.get("usual", []), list[Usual])
        return cls(**saved | {"crosses": msgspec.convert(saved.get("crosses"), CrossLayout | None)})

    def save(self, folder: Path) -> None:
        names = {kind: name for name, kind in (KINDS | BUILT_IN).items()}
        saved = msgspec.structs.asdict(self)
        for side in SIDES:
            saved[side] = [
                {"kind": names[type(field)], **msgspec.structs.asdict(field)}
                for field in saved[side]
            ]
        (folder / FILE).write_bytes(msgspec.json.encode(saved))

    @cached_property
    def sides(self) -> dict[str, Side]:
        return {side: Side(getattr(self, side)) for side in SIDES}

    @property
    def layout(self) -> Layout:
        user, item, candidate = (self.sides[side].layout for side in SIDES)
        category = self.category and sum(field.codes > 0 for field in self.item[: self.category])
        return Layout(user, item, candidate, category, self.recent, self.outcomes, self.crosses)

    @property
    def sizes(self) -> dict[str, int]:
        """How many floats each feature of a request has."""
        return {f.column: f.span.size for f in (*self.user, *self.candidate) if f.span}

    def field(self, column: str) -> Kind:
        """That of a declared feature."""
        fields = *self.user[1:], *self.item[1:], *self.candidate
        return next(field for field in fields if field.column == column)

    def items(self, table: pa.Table) -> Encoded:
        return self.sides["item"].of_table(table)

    def candidates(self, values: Mapping[str, Values], rows: int) -> Encoded:
        return self.sides["candidate"].of_values(lambda name: values.get(name, [None] * rows), rows)

    def labels(self, table: pa.Table) -> Floats:
        """[rows, tasks]; NaN where a task was not observed."""
        labels = [values_of(table, columns.label(outcome.name)) for outcome in self.outcomes]
        return np.stack([label.astype(np.float32) for label in labels], axis=1)

    def one_user(self, row: Row) -> Encoded:
        return self.sides["user"].of_values(lambda name: (row.get(name),), 1)


def values_of(table: pa.Table, name: str) -> NDArray[Any]:
    """A column as a kind takes it, with times in seconds."""
    if name not in table.column_names:
        return np.full(len(table), None)
    if pa.types.is_timestamp(table[name].type):
        return np.asarray(table[name].cast(pa.int64()).to_numpy() / 1e6)
    return np.asarray(table[name].to_numpy())
