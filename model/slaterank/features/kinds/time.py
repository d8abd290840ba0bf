"""`time`: an instant, past or future. The network sees its age at the slate or the request."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

import msgspec
import numpy as np

from slaterank.columns import SHOWN_AT
from slaterank.features.kinds.kind import Codes, Floats, Kind, TrainingRows, Values
from slaterank.features.layout import DAY, Span
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading, read_instant


class Time(Kind, kw_only=True):
    stored = "DOUBLE"  # seconds since 1970
    origin: float  # days are counted from here, which float32 needs
    center: float  # of the logarithm of the age in hours
    scale: float

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        value, rules = read_instant(source, name, required=False)
        return Reading(f"epoch({value})", rules)

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        return [None if value in (None, "") else seconds_of(value) for value in sent]

    @classmethod
    def glance(cls, column: str) -> str:
        return f"(epoch({SHOWN_AT}) - {column}) / {DAY}"

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        hours = (rows.sample(SHOWN_AT) - rows.sample(column).astype(np.float64)) / 3600
        logs = np.arcsinh(hours[np.isfinite(hours)])
        center, scale = (float(logs.mean()), float(logs.std())) if len(logs) else (0, 0)
        center, scale = (earlier.center, earlier.scale) if earlier else (center, max(scale, 0.01))
        return cls(column=column, origin=rows.origin, center=center, scale=scale)

    @property
    def span(self) -> Span:
        return Span("instant", 1, self.center, self.scale)

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        floats[:, 0] = ((np.asarray(values, np.float64) - self.origin) / DAY).clip(-1e7, 1e7)


def seconds_of(sent: object) -> float:
    """As in the logs: ISO 8601, in UTC if it has no offset, or a count since 1970 in any unit."""
    value = msgspec.convert(sent, str | float)
    if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
        with suppress(ValueError):
            time = datetime.fromisoformat(value)
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    else:
        for unit in (1, 1e3, 1e6, 1e9):
            if 6e8 <= (seconds := float(value) / unit) <= 1e11:
                return seconds
    raise ValueError("Expected a time, such as 2026-03-04T10:00:00Z")
