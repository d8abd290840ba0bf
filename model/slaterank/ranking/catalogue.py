"""The item side of the network, computed ahead for every item and kept in memory."""

import threading
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank.columns import ITEM
from slaterank.features.kinds import category_of
from slaterank.ranking.model import SavedModel

UNKNOWN = 0
"""The row that stands for every item that the catalogue lacks."""

UPDATE_ROWS = 1000
SLOTS = 1 << 19


class Catalogue:
    """One thread may update it while others read: a reader waits for one small copy at most."""

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._rows: dict[str, int] = {}
        self._slots = np.zeros((SLOTS, 2), np.intp)  # the hash and row of the last id to land there
        self._states = model.item_states(pa.table({ITEM: pa.nulls(1, pa.string())}))
        self.ids = [""]  # by row
        self.categories: list[str | None] = [None]  # by row

    def __len__(self) -> int:
        return len(self._rows)

    def rows(self, ids: Sequence[str]) -> NDArray[np.intp]:
        """Most ids are found by their 64-bit hash, all at once; the dictionary has the rest.

        A large dictionary waits for memory several times per id, one id after another.
        """
        hashes = _hashes(ids)
        with self._lock:
            found_hashes, rows = self._slots.take(hashes & (SLOTS - 1), axis=0).T
        if missed := (found_hashes != hashes).nonzero()[0].tolist():
            rows[missed] = [self._rows.get(ids[at], UNKNOWN) for at in missed]
        return np.ascontiguousarray(rows)

    def states(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        with self._lock:
            return self._states.take(rows, axis=0)

    def update(self, items: pa.Table) -> None:
        for start in range(0, len(items), UPDATE_ROWS):
            self._write(items.slice(start, UPDATE_ROWS))

    def _write(self, items: pa.Table) -> None:
        ids = items[ITEM].to_pylist()
        states = self._model.item_states(items)
        unseen = dict.fromkeys(item for item in ids if item not in self._rows)
        added = {item: row for row, item in enumerate(unseen, len(self.ids))}
        self.ids += added
        self.categories += [None] * len(added)
        self._reserve(len(self.ids))
        rows = [added.get(item) or self._rows[item] for item in ids]
        for row, category in zip(rows, self._categories_of(items), strict=True):
            self.categories[row] = category
        hashes = _hashes(ids)
        with self._lock:
            self._states[rows] = states
            self._slots[hashes & (SLOTS - 1)] = np.column_stack([hashes, rows])
            self._rows.update(added)

    def _reserve(self, rows: int) -> None:
        held, width = self._states.shape
        if rows > held:
            grown = np.empty((2 * rows, width), np.float32)  # untouched pages take no memory
            grown[:held] = self._states
            self._states = grown

    def _categories_of(self, items: pa.Table) -> list[str | None]:
        """An item with several categories counts under its first."""
        feature = category_of(self._model.schema)
        if feature is None or feature.column not in items.column_names:
            return [None] * len(items)
        values = items[feature.column].to_pylist()
        return [next(iter(v), None) if isinstance(v, list) else v for v in values]


def _hashes(ids: Sequence[str]) -> NDArray[np.intp]:
    return np.fromiter(map(hash, ids), np.intp, len(ids))
