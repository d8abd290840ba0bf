"""`vector`: an embedding of the team's own. Only its direction counts."""

from typing import Annotated, Any, Self

import msgspec
import numpy as np

from slaterank.features.kinds.kind import Codes, Floats, Kind, TrainingRows, Values
from slaterank.features.layout import Span
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import Reading

MAX_SIZE = 4_096
LARGEST = 1e30

Component = Annotated[float, msgspec.Meta(ge=-LARGEST, le=LARGEST)]
Sent = Annotated[list[Component], msgspec.Meta(max_length=MAX_SIZE)] | None


class Vector(Kind, kw_only=True):
    stored = "FLOAT[]"
    size: int

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        raw = source.columns[name]
        spaced = rf"""regexp_extract_all({raw}, '[^][{{}}()\s,;|"]+')"""
        listed = f"try_cast({spaced} AS FLOAT[])"
        listed = f"if({raw} LIKE '[%,%', try_cast({raw} AS FLOAT[]), {listed})"
        value = f"if(is_blank({raw}), NULL, nullif({listed}, []))"
        [(size,)] = source.db.sql(f"SELECT mode(len({value})) FROM {source.table}").fetchall()
        unfit = f"list_filter({value}, lambda x: NOT coalesce(abs(x) <= {LARGEST}, false)) <> []"
        long = f"len({value}) <> {min(size or 0, MAX_SIZE)}"
        other = f"does not have the {size} numbers that most have, at most {MAX_SIZE:,}; correct it"
        rules = [
            Rule("vectors can be read", name, raw, unfit, "is not all finite numbers; correct it"),
            Rule("vectors have one size", name, raw, long, other),
        ]
        return Reading(value, rules)

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        vectors = [vector or None for vector in msgspec.convert(sent, list[Sent])]
        for vector in filter(None, vectors):
            if size and len(vector) != size:
                raise ValueError(f"Expected a vector of {size} numbers, got {len(vector)}")
        return vectors

    @classmethod
    def glance(cls, column: str) -> str:
        return f"{column}[1]::DOUBLE"

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        sizes = rows.counts(f'len("{column}")::VARCHAR')
        return cls(column=column, size=int(max(sorted(sizes), key=sizes.__getitem__, default=1)))

    @property
    def span(self) -> Span:
        return Span("vector", self.size)

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        fitting = [row for row, v in enumerate(values) if v is not None and len(v) == self.size]
        if fitting:
            vectors = np.array([values[row] for row in fitting], np.float32).astype(np.float64)
            with np.errstate(invalid="ignore"):  # a vector of zeros has no direction
                floats[fitting] = vectors / np.sqrt((vectors * vectors).sum(1, keepdims=True))
