"""What training saw of a feature, for the monitor to hold requests against."""

import math
from collections.abc import Sequence
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.config.schema import Side
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Kind

MISSING, UNKNOWN, FIRST = range(3)  # the bins
COMMONEST = 12
TAIL, FAR_TIMES, FAR_WIDTHS = 0.005, 5, 3


class Usual(msgspec.Struct):
    """A category is unknown if it has no embedding, and a number if it is far from all of
    training's: beyond their tails, and off by a factor or by several times their range."""

    side: Side
    name: str
    column: str
    edges: list[float] = []  # of a number: the far bounds, with its deciles between them
    codes: list[int] = []  # of a category: those of its commonest values
    shares: list[float] = []  # of each bin

    @classmethod
    def fit(cls, side: Side, name: str, field: Kind, values: Sequence[Any]) -> Self:
        usual, known = cls(side, name, field.column), [v for v in values if not _is_missing(v)]
        if known and isinstance(field, Category) and field.groups:
            codes, counts = np.unique(field.look_up(map(_first, known)), return_counts=True)
            usual.codes = codes[np.argsort(-counts, kind="stable")[:COMMONEST]].tolist()
        elif known and field.span and field.span.form == "numbers":
            low, *deciles, high = np.quantile(known, [TAIL, *np.arange(1, 10) / 10, 1 - TAIL])
            middle, reach = deciles[4], FAR_WIDTHS * (high - low)
            far = min(low, middle / FAR_TIMES), max(high, middle * FAR_TIMES)
            least, most = far if middle > 0 <= low else (low - reach, high + reach)
            usual.edges = [float(edge) for edge in (least, *np.unique(deciles), most)]
        counts = usual.count(field, values)
        usual.shares = (counts / (counts.sum() or 1)).round(6).tolist()
        return usual

    def count(self, field: Kind, values: Sequence[Any]) -> NDArray[np.int64]:
        known = [value for value in values if not _is_missing(value)]
        bins: Any = [FIRST] * len(known)
        if self.codes and isinstance(field, Category):
            places = {code: n for n, code in enumerate(self.codes, FIRST + 1)}
            places[field.unknown] = UNKNOWN
            bins = [places.get(code, FIRST) for code in field.look_up(map(_first, known))]
        elif self.edges:
            numbers, (least, *inner, most) = np.array(known, float), self.edges
            is_far = (numbers < least) | (numbers > most)
            bins = np.where(is_far, UNKNOWN, FIRST + np.searchsorted(inner, numbers))
        size = FIRST + 1 + max(len(self.codes), len(self.edges) - 2)
        counts = np.bincount(np.asarray(bins, np.intp), minlength=size)
        counts[MISSING] = len(values) - len(known)
        return counts


def _first(value: Any) -> Any:
    return value if isinstance(value, str) else value[0]


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (not isinstance(value, int) and (not len(value) or value[0] is None))
