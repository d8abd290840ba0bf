"""The item side of the network, computed ahead for every item and kept in memory."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slaterank.columns import GROUP, ITEM, RETIRED
from slaterank.features.counters import COUNTERS, group_key
from slaterank.features.encoding import Encoded, values_of
from slaterank.features.kinds import category_of
from slaterank.features.past import Describer, Traits, aged
from slaterank.ranking.attributes import Attributes
from slaterank.ranking.model import Items, SavedModel

UNKNOWN = 0
"""The row that stands for every item that the catalogue lacks."""

UPDATE_ROWS = 1000
SLOTS = 1 << 19

Rows = NDArray[np.intp]


class Catalogue:
    """One thread may update it while others read: a reader waits for one small copy at most."""

    def __init__(self, model: SavedModel) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._rows: dict[str, int] = {}
        self._slots = np.zeros((SLOTS, 2), np.intp)  # the hash and row of the last id to land there
        unknown = pa.table({ITEM: pa.nulls(1, pa.string())})
        self._describe = Describer(model.encoder)
        self._encoded, self._traits = model.encoder.items(unknown), self._describe(unknown)
        self._states = model.item_states(self._encoded)
        self.attributes, self.retired = Attributes(model.schema), np.zeros(1, bool)
        self.attributes.values = self.attributes.read(unknown)
        self._counter_row: dict[str | None, int] = {None: 0}  # of items and of groups
        self._counters = np.zeros((1, len(COUNTERS)))
        self._counted_in = np.zeros((1, 1 + len(model.encoder.crossed)), np.int32)
        self.ids = [""]  # by row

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

    def states(self, rows: Rows) -> NDArray[np.float32]:
        with self._lock:
            return self._states.take(rows, axis=0)

    def items(self, rows: Rows, id_keys: Rows, now: float) -> Items:
        with self._lock:
            states, keys = self._states.take(rows, 0), self._traits.keys.take(rows, 0)
            counters = self._counters.take(self._counted_in.take(rows, 0), 0)
        keys[:, 0] = id_keys
        return Items(states, keys, aged(counters, now))

    def encoded(self, rows: Rows) -> Encoded:
        with self._lock:
            return Encoded._make(array.take(rows, 0) for array in self._encoded)

    def categories(self, rows: Rows) -> list[str | None]:
        """An item with several counts under its first."""
        feature = category_of(self._model.schema)
        cells = self.attributes.values[feature.column].take(rows) if feature else None
        return [None] * len(rows) if cells is None else [cell[0] for cell in cells]

    def traits(self, rows: Rows, id_keys: Rows) -> Traits:
        """[1, rows, ...]"""
        with self._lock:
            traits = self._traits.take(rows[None])
        traits.keys[..., 0] = id_keys
        return traits

    def update(self, items: pa.Table) -> None:
        is_group = pc.starts_with(items[ITEM], GROUP)
        self._count(items.filter(is_group))
        items = items.filter(pc.invert(is_group))
        for start in range(0, len(items), UPDATE_ROWS):
            self._write(items.slice(start, UPDATE_ROWS))

    def _write(self, items: pa.Table) -> None:
        ids = items[ITEM].to_pylist()
        encoded, traits = self._model.encoder.items(items), self._describe(items)
        states, values = self._model.item_states(encoded), self.attributes.read(items)
        unseen = dict.fromkeys(item for item in ids if item not in self._rows)
        added = {item: row for row, item in enumerate(unseen, len(self.ids))}
        self.ids += added
        rows = [added.get(item) or self._rows[item] for item in ids]
        counted_in = [self._count(items)]
        for column in self._model.encoder.crossed:
            keys = (group_key(column, value) for value in _values(items, column))
            counted_in.append(self._counter_rows(keys))
        size, hashes = len(self.ids), _hashes(ids)
        self._states, self._counted_in = _grown(self._states, size), _grown(self._counted_in, size)
        self._traits = Traits._make(_grown(array, size) for array in self._traits)
        self._encoded = Encoded._make(_grown(array, size) for array in self._encoded)
        self.retired = _grown(self.retired, size)
        kept = self.attributes.values = {
            c: _grown(a, size) for c, a in self.attributes.values.items()
        }
        with self._lock:
            self._states[rows], self._counted_in[rows] = states, np.transpose(counted_in)
            self.retired[rows] = values_of(items, RETIRED).astype(bool)
            arrays = *self._traits, *self._encoded, *kept.values()
            for held, new in zip(arrays, (*traits, *encoded, *values.values()), strict=True):
                held[rows] = new
            self._slots[hashes & (SLOTS - 1)] = np.column_stack([hashes, rows])
            self._rows.update(added)

    def _count(self, table: pa.Table) -> list[int]:
        """Keep the counters of some items or groups, and return their rows."""
        rows = self._counter_rows(table[ITEM].to_pylist())
        counters = np.stack([values_of(table, name).astype(np.float64) for name in COUNTERS], 1)
        with self._lock:
            self._counters[rows] = np.nan_to_num(counters)
        return rows

    def _counter_rows(self, keys: Iterable[str | None]) -> list[int]:
        rows = [self._counter_row.setdefault(key, len(self._counter_row)) for key in keys]
        self._counters = _grown(self._counters, len(self._counter_row))
        return rows


def _values(items: pa.Table, column: str) -> list[Any]:
    return items[column].to_pylist() if column in items.column_names else [None] * len(items)


def _grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    if rows <= len(array):
        return array
    grown = np.zeros((2 * rows, *array.shape[1:]), array.dtype)  # untouched pages take no memory
    grown[: len(array)] = array
    return grown


def _hashes(ids: Sequence[str]) -> NDArray[np.intp]:
    return np.fromiter(map(hash, ids), np.intp, len(ids))
