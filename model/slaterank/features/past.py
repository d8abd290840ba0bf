"""A history, and the counters of items, as the network takes them.

Items are compared by keys: whole numbers that are equal where their ids, or their values, are.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank.features.encoding import Encoder
from slaterank.features.history import HistoryRules
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Codes, Floats
from slaterank.features.layout import PADDING
from slaterank.features.windows import RECENT, Window

MICROS_PER_HOUR = 3.6e9


class Past(NamedTuple):
    recent: Codes  # [slates, recent, 1 or 2]: rows of the item table, for the id and the category
    recent_outcomes: Floats  # [slates, recent, tasks]; NaN where there is none
    past_floats: Floats  # [slates, events, ...]: role, age in hours, outcomes, equal context
    past_keys: Codes  # [slates, events, keys]
    past_vectors: Floats  # [slates, events, floats]


class Traits(NamedTuple):
    """What items are compared by."""

    keys: Codes  # [items, keys]: the first, for the id, is left to the caller; 0 is unknown
    codes: Codes  # [items, 1 or 2]: as in `Past.recent`
    vectors: Floats  # [items, floats]: its vectors, and its first numbers

    def take(self, rows: NDArray[Any]) -> Traits:
        return Traits(self.keys.take(rows, 0), self.codes.take(rows, 0), self.vectors.take(rows, 0))


class Describer:
    """It gives a value the same key for as long as it lives."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._keys: dict[str, int] = {}

    def __call__(self, items: pa.Table) -> Traits:
        encoder, layout = self._encoder, self._encoder.layout
        codes, floats = encoder.items(items)
        keys = [np.zeros((len(items), 1), np.int32)]
        for column, width in encoder.crossed.items():
            keys.append(np.zeros((len(items), width), np.int32))
            values = items[column].to_pylist() if column in items.column_names else []
            for row, value in enumerate(values):
                members = value[:width] if isinstance(value, list) else [value]
                keys[-1][row, : len(members)] = [self._key(member) for member in members]
        slots = [0, sum(layout.item.widths[: layout.category])] if layout.category else [0]
        vectors = [floats[:, span.place] for span in layout.item.of("vector")]
        vectors.append(floats[:, layout.item.compared : layout.item_traits])
        return Traits(np.hstack(keys), codes[:, slots], np.nan_to_num(np.hstack(vectors)))

    def _key(self, value: str | None) -> int:
        return self._keys.setdefault(Category.spelling(value), len(self._keys) + 1) if value else 0


def past_of(
    window: Window,
    traits: Traits,
    times: NDArray[np.int64],
    context: Codes,
    rules: HistoryRules,
    length: int,
) -> Past:
    """traits [slates, events, ...], as the items were at `times`; context [slates, features]"""
    (slates, events), outcomes = window.role.shape, rules.observed(window.outcomes)
    shown = min(length, events)
    is_recent = window.role[:, :shown, None] == RECENT
    recent = np.full((slates, length, traits.codes.shape[-1]), PADDING, np.int32)
    recent[:, :shown] = traits.codes[:, :shown] * is_recent
    recent_outcomes = np.full((slates, length, outcomes.shape[-1]), np.nan, np.float32)
    np.copyto(recent_outcomes[:, :shown], outcomes[:, :shown], where=is_recent)
    ages = np.maximum(times[:, None] - window.shown, 0) / MICROS_PER_HOUR
    same = (window.context == context[:, None]) & (window.context != 0)
    parts: list[NDArray[Any]] = [window.role[..., None], ages[..., None], outcomes, same]
    floats = np.concatenate(parts, -1, dtype=np.float32)
    return Past(recent, recent_outcomes, floats, traits.keys - (traits.keys == 0), traits.vectors)


def slots_of(past_keys: Codes, keys: Codes, widths: list[int]) -> tuple[Codes, Codes]:
    """Number the keys, so that two have one slot if they are equal, of one feature and one slate.

    `widths` are the keys of each feature. No slot is greater than the size of `past_keys`.
    """
    features = np.arange(len(keys) * len(widths)).reshape(len(keys), 1, -1).repeat(widths, -1) << 33
    both = np.concatenate([past_keys + features, keys + features], None)
    slots = pa.array(both).dictionary_encode().indices.to_numpy().copy()
    past, own = slots[: past_keys.size], np.minimum(slots[past_keys.size :], past_keys.size)
    return past.reshape(past_keys.shape), own.reshape(keys.shape)


def aged(counters: NDArray[np.float64], now: Any) -> Floats:
    """[..., time in seconds and faded sums] -> the same with the hours since then"""
    counters[..., 0] = np.maximum(now - counters[..., 0], 0) / 3600
    return counters.astype(np.float32)
