"""`number`: read as the normal score of its rank in training, whatever its scale or its tail."""

import math
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.features.kinds.kind import Codes, Floats, Kind, TrainingRows, Values
from slaterank.features.layout import Span
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading, read_number

# Evenly spaced in score, so that the tails have as many as the middle.
_SHARES = [NormalDist().cdf(score) for score in np.linspace(-3, 3, 49)]


class Number(Kind, kw_only=True):
    """Between two `knots` the score is linear, so every difference counts."""

    stored = "DOUBLE"
    knots: list[float] = []
    scores: list[float] = []

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        return read_number(source, name)

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        try:
            return msgspec.convert(sent, list[float | None])
        except msgspec.ValidationError:
            return list(map(_as_number, sent))

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        return cls(column=column).learnt(rows, earlier)

    def learnt(self, rows: TrainingRows, earlier: Self | None) -> Self:
        if earlier and earlier.knots:
            return msgspec.structs.replace(earlier)
        values = np.asarray(self.values(rows.sample), np.float64)
        if not len(values := np.sort(values[np.isfinite(values)])):
            return self
        knots = np.unique(np.quantile(values, _SHARES, method="lower"))
        ranks = values.searchsorted(knots, "left") + values.searchsorted(knots, "right")
        shares = (ranks / (2 * len(values))).clip(_SHARES[0], _SHARES[-1])
        scores = [NormalDist().inv_cdf(share) for share in shares]
        return msgspec.structs.replace(self, knots=knots.tolist(), scores=scores)

    @property
    def span(self) -> Span:
        return Span("numbers", 1)

    @cached_property
    def _curve(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """It has two points at least: with one, `interp` would give NaN a score."""
        knots, scores = self.knots or [0], self.scores or [math.nan]
        return np.array([*knots, math.inf]), np.array([*scores, scores[-1]])

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        floats[:, 0] = np.interp(np.asarray(values, np.float64), *self._curve)


def _as_number(value: object) -> float | None:
    """As a cell of the logs is read: text may spell a number, and an empty one is unknown."""
    if value is None or (isinstance(value, str) and not (value := value.strip())):
        return None
    number = (
        float(value) if isinstance(value, bool) else msgspec.convert(value, float, strict=False)
    )
    return number if math.isfinite(number) else None
