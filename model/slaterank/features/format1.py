"""The encoder of a format 1 archive or checkpoint, as today's. Its numbers were cut into bins."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slaterank.features.builtin import shrunk
from slaterank.features.kinds.kind import Codes, Floats, Kind, Values


class Bins(Kind, kw_only=True):
    starts: list[float]
    count: str | None = None
    prior: float = 0.0

    @property
    def rows(self) -> int:
        return 1 + len(self.starts)

    @property
    def codes(self) -> int:
        return 1

    @cached_property
    def _cuts(self) -> tuple[NDArray[np.float64], Codes]:
        # NaN sorts after infinity, and so lands on the last entry.
        bins = list(range(self.unknown + 1, self.unknown + self.rows)) or [self.unknown]
        return np.array([*self.starts[1:], np.inf]), np.array([*bins, self.unknown], np.int32)

    def values(self, read: Callable[[str], Values]) -> Values:
        values = read(self.column)
        return shrunk(values, read(self.count), self.prior) if self.count else values

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        edges, rows = self._cuts
        codes[:, 0] = rows[edges.searchsorted(np.asarray(values, np.float64), "right")]


def upgraded(encoder: dict[str, Any]) -> dict[str, Any]:
    def field(place: int, old: dict[str, Any]) -> dict[str, Any]:
        if old["type"] == "Bins":
            return old | {"kind": "bins"}
        kind = "id" if place == 0 else "categories" if old["is_list"] else "category"
        return old | {"kind": kind, "vocabulary": old["values"]}

    sides = {side: [field(*each) for each in enumerate(encoder[side])] for side in ("user", "item")}
    return encoder | sides | {"candidate": [], "attributes": 0}
