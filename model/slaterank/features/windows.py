"""What a history held at the time of a slate: for many past slates at once, or for one request."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from slaterank import columns
from slaterank.features.encoding import values_of
from slaterank.features.history import History, HistoryRules, context_hash

Indices = NDArray[np.intp]

PADDING, RECENT, POSITIVE = 0, 1, 2


class Window(NamedTuple):
    """Each slate's last impressions from the newest back, and then its older positives."""

    role: NDArray[np.int8]  # [slates, events]
    shown: NDArray[np.int64]  # [slates, events]
    context: NDArray[np.int32]  # [slates, events, context features]
    outcomes: NDArray[np.float32]  # [slates, events, tasks], as they were reported


def window_of(history: History, rules: HistoryRules) -> Window:
    """An empty history has one event of padding."""
    held = len(history.entries) > 0
    entries = (history.entries if held else np.zeros(1, rules.dtype))[None, ::-1]
    role = np.full(entries.shape, RECENT * held, np.int8)
    role[:, rules.limits.impressions :] = POSITIVE
    return Window(role, entries["shown"], entries["context"], entries["outcomes"])


def step_back(rows: Indices, stamps: NDArray[Any], times: NDArray[Any]) -> Indices:
    """From each of `rows`, go back to the last one that is stamped by its time. One must be."""
    flat, due = rows.ravel().copy(), np.broadcast_to(times, rows.shape).ravel()
    late = np.flatnonzero(stamps[flat] > due)
    while len(late):
        flat[late] -= 1
        late = late[stamps[flat[late]] > due[late]]
    return flat.reshape(rows.shape)


class Events:
    """Some users' rows of `Project.history`. Each impression is held once, and a slate's window
    is a run of them. Impression 0 stands for none."""

    def __init__(self, table: pa.Table, rules: HistoryRules) -> None:
        table = table.filter(table["remembered"])
        self._rules = rules

        def padded(values: NDArray[Any], first: float = 0) -> NDArray[Any]:
            return np.concatenate([np.full((1, *values.shape[1:]), first, values.dtype), values])

        def micros(name: str) -> NDArray[np.int64]:
            return padded(table[name].cast(pa.int64()).fill_null(0).to_numpy())

        self._known, since = micros(columns.KNOWN_AT), micros("since")
        labels = [values_of(table, columns.label(task)) for task in rules.tasks]
        self._outcomes = padded(np.stack(labels, 1).astype(np.float32), np.nan)
        firsts = np.flatnonzero(self._known == since)
        self._last = np.append(firsts[1:], len(since)) - 1
        own = table.take(firsts[1:] - 1)
        items = own[columns.ITEM].combine_chunks().dictionary_encode()
        users = own[columns.USER].combine_chunks().dictionary_encode()
        self.item_ids, self.item = items.dictionary, padded(items.indices.to_numpy(), -1)
        self._users, user = users.dictionary, padded(users.indices.to_numpy(), -1)
        self._entries = np.zeros(len(firsts), rules.dtype)
        self._entries["since"] = since[firsts]
        self._entries["shown"] = micros(columns.SHOWN_AT)[firsts]
        self._entries["liked"] = micros("liked_at")[self._last]
        self._entries["position"][1:] = own[columns.POSITION].to_numpy()
        for at, name in enumerate(rules.context):
            self._entries["context"][1:, at] = context_hashes(own, columns.past(name))
        self._shown, self._context = (self._entries[name].copy() for name in ("shown", "context"))
        # NumPy orders complex numbers by their real part first: here, by user and then by time.
        self._by_since = user + 1j * self._entries["since"]
        liked = user + 1j * self._entries["liked"]
        positives = np.flatnonzero(liked.imag)
        self._positives = padded(positives[liked[positives].argsort(kind="stable")])
        self._by_liked = liked[self._positives]

    def number(self, users: pa.ChunkedArray) -> Indices:
        return np.asarray(pc.index_in(users, self._users).fill_null(-2))

    def choose(
        self, users: Indices, times: NDArray[np.int64], counts: Indices
    ) -> tuple[Indices, Indices]:
        """The impressions of each slate's window, as [slates, recent] and [slates, positives].

        `counts` are the users' impressions before those times, in their present visit.
        """
        limits = self._rules.limits
        asked = users + 1j * times
        ends, liked = self._by_since.searchsorted(asked), self._by_liked.searchsorted(asked)
        steps = np.arange(min(limits.impressions, int(counts.max(initial=1))))
        recent = np.where(steps < counts[:, None], ends[:, None] - 1 - steps, 0)
        steps = np.arange(limits.positives if counts.max(initial=0) > limits.impressions else 0)
        older = self._positives[np.maximum(liked[:, None] - 1 - steps, 0)]
        is_kept = (older >= (ends - counts)[:, None]) & (older < ends[:, None] - limits.impressions)
        older = -np.sort(-np.where(is_kept, older, 0), axis=1)
        return recent, older[:, : is_kept.sum(1).max(initial=0)]

    def window(
        self, recent: Indices, older: Indices, times: NDArray[np.int64]
    ) -> tuple[Window, Indices]:
        """With each event's index into `item_ids`; -1 for padding."""
        chosen = np.hstack([recent, older])
        role = np.hstack([(recent > 0) * RECENT, (older > 0) * POSITIVE]).astype(np.int8)
        states = step_back(self._last[chosen], self._known, np.maximum(times[:, None] - 1, 0))
        context, outcomes = self._context.take(chosen, 0), self._outcomes.take(states, 0)
        return Window(role, self._shown[chosen], context, outcomes), self.item[chosen]

    def histories(self, rows: pa.Table, times: NDArray[np.int64]) -> Iterator[History]:
        """For rows of `user_history` with their totals, the whole of each as it was at its time."""
        totals = np.stack([rows[n].fill_null(0).to_numpy() for n in self._rules.total_columns], 1)
        counts, ids = totals[:, 0].astype(np.intp), self.item_ids.to_pylist()
        users = self.number(rows[columns.USER])
        for start in range(0, len(rows), 500):
            some = slice(start, start + 500)
            recent, older = self.choose(users[some], times[some], counts[some])
            window, items = self.window(recent, older, times[some])
            held = window.role[:, ::-1] > PADDING
            entries = self._entries[np.hstack([recent, older])[:, ::-1][held]]
            entries["outcomes"] = window.outcomes[:, ::-1][held]
            sizes, names = held.sum(1), [ids[item] for item in items[:, ::-1][held].tolist()]
            entries["liked"] *= entries["liked"] < times[some].repeat(sizes)
            firsts = np.maximum(recent[:, 0] + 1 - counts[some], 0) * (sizes > 0)
            each = sizes.cumsum(), sizes, totals[some], self._entries["since"][firsts]
            for end, size, sums, began in zip(*(values.tolist() for values in each), strict=True):
                yield History(names[end - size : end], entries[end - size : end], sums, began)


def context_hashes(table: pa.Table, name: str) -> NDArray[np.int32]:
    if name not in table.column_names:
        return np.zeros(len(table), np.int32)
    values = table[name].combine_chunks().dictionary_encode("encode")
    hashes = np.array(list(map(context_hash, values.dictionary.to_pylist())), np.int32)
    return hashes.take(np.asarray(values.indices))
