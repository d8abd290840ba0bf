"""Slates of the training set with their pasts, as serving would have had them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features.counters import COUNTERS, counted_groupings
from slaterank.features.encoding import Encoder, Side, values_of
from slaterank.features.history import HistoryRules
from slaterank.features.kinds.kind import Codes, Floats
from slaterank.features.past import Describer, Past, aged, past_of
from slaterank.features.windows import Events, Indices, context_hashes, step_back
from slaterank.store.training_set import of_group

CELLS = 1_000_000  # slates × items × events at a time


class PastSlates(NamedTuple):
    """Some slates of one size, whose histories are about as long."""

    slates: Indices  # [slates]
    rows: Indices  # [slates, items]
    past: Past
    keys: Codes  # [slates, items, keys]
    counters: Floats  # [slates, items, 1 + groupings, age and sums]


class Pasts:
    """A past item has the attributes that are in force at the slate, as it has in a request."""

    def __init__(self, encoder: Encoder, schema: Schema, profiles: pa.Table) -> None:
        self._encoder, self._rules = encoder, HistoryRules(schema)
        self._groupings = counted_groupings(schema)
        none = pa.table({columns.ITEM: pa.nulls(1, pa.string())})
        rows = pa.concat_tables([none, profiles], promote_options="default")
        self._traits = Describer(encoder)(rows)
        self._stamps = np.append(0, profiles[columns.STAMP].cast(pa.int64()))

        # Each item's first and last row. The last entry, row 0, is for items that have none.
        ids = profiles[columns.ITEM].combine_chunks().dictionary_encode()
        firsts = 1 + np.flatnonzero(np.diff(ids.indices.to_numpy(), prepend=-1))
        self._ids, self._first = ids.dictionary, np.append(firsts, 0)
        self._last = np.append(firsts[1:] - 1, [len(profiles), 0])

    def __call__(
        self, slates: pa.Table, sizes: Indices, rows: pa.Table, history: pa.Table
    ) -> Iterator[PastSlates]:
        """`rows` are those of the slates, in their order, and `history` that of their users."""
        events, rules = Events(history, self._rules), self._rules
        times = slates[columns.SHOWN_AT].cast(pa.int64()).to_numpy()
        counts = slates[columns.impressions("user")].fill_null(0).to_numpy()
        users, starts = events.number(slates[columns.USER]), sizes.cumsum() - sizes
        context = np.zeros((len(slates), len(rules.context)), np.int32)
        for place, name in enumerate(rules.context):
            context[:, place] = context_hashes(slates, name)
        listed = np.append(pc.index_in(events.item_ids, self._ids).fill_null(-1), [-1])
        ids = Side(self._encoder.item[:1]).of_table(pa.table({columns.ITEM: events.item_ids}))
        id_codes, own = np.append(ids.codes, [0]), pc.index_in(rows[columns.ITEM], events.item_ids)
        keys = self._traits.keys[rows[columns.ITEM_ROW].fill_null(0).to_numpy()]
        keys[:, 0], counters = 1 + own.fill_null(-1).to_numpy(), self._counters(rows)
        most = rules.limits.impressions if self._encoder.crosses else self._encoder.recent
        for some in _batches(sizes, counts.clip(1, max(most, 1))):
            recent, older = events.choose(users[some], times[some], counts[some])
            if not self._encoder.crosses:
                recent, older = recent[:, : max(most, 1)], older[:, :0]
            window, items = events.window(recent, older, times[some])
            first, now = self._first[listed[items]], times[some, None]
            last = np.where(self._stamps[first] <= now, self._last[listed[items]], 0)
            traits = self._traits.take(step_back(last, self._stamps, now))
            traits.keys[..., 0], traits.codes[..., 0] = items + 1, id_codes[items]
            past = past_of(window, traits, times[some], context[some], rules, self._encoder.recent)
            at = starts[some, None] + np.arange(sizes[some[0]])
            yield PastSlates(some, at, past, keys[at], aged(counters[at], now[..., None] / 1e6))

    def _counters(self, rows: pa.Table) -> NDArray[np.float64]:
        names = [COUNTERS, *([of_group(f, name) for name in COUNTERS] for f in self._groupings)]
        counters = np.zeros((len(rows), len(names), len(COUNTERS)))
        for key, own in enumerate(names if self._encoder.crosses else []):
            for at, name in enumerate(own):
                counters[:, key, at] = np.nan_to_num(values_of(rows, name).astype(np.float64))
        return counters


def _batches(sizes: Indices, lengths: Indices) -> Iterator[Indices]:
    order = np.lexsort((-lengths, sizes))
    for alike in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        while len(alike):
            count = max(1, CELLS // (max(sizes[alike[0]], 10) * max(lengths[alike[0]], 10)))
            yield alike[:count]
            alike = alike[count:]
