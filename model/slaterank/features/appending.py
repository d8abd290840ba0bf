"""Bringing a stored history up to date, at a cost that does not depend on the user's past."""

from collections.abc import Collection
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slaterank import columns
from slaterank.features.history import History, HistoryRules, State

CLOCK_SLACK_US = 300_000_000  # how far the time of a post may run ahead


class Change(NamedTuple):
    """What one report, which counts from `known`, did to one impression."""

    user: str
    slate: str
    number: int
    known: int
    posted: bool
    old: State | None
    new: State


def appended(history: History, changes: list[Change], rules: HistoryRules) -> History:
    """`changes` are one user's. A visitor's history starts afresh with each visit."""
    items, entries, totals, began = history.items, history.entries, history.totals, history.began
    latest = history.latest
    touched: dict[tuple[str, str], tuple[State | None, State]] = {}
    is_visitor = changes[0].user.startswith(columns.VISITOR)
    for _, slate, _, known, posted, old, new in _by_time(changes) if is_visitor else changes:
        if is_visitor:
            if old is None and new.since > latest + rules.visit_us:
                items, entries, totals, began = [], entries[:0], [0.0] * len(totals), new.since
                touched.clear()
            elif new.since < began or (old and known >= latest + rules.visit_us):
                continue
        totals = list(map(add, totals, rules.gain(old, new), strict=True))
        if posted and latest > known + CLOCK_SLACK_US:  # a file's times lie in the future
            new = new._replace(since=latest + 1)
        latest = max(latest, new.since)
        touched[slate, new.item] = touched.get((slate, new.item), (old,))[0], new
    return _trimmed(_with(History(items, entries, totals, began), touched.values()), rules)


def _by_time(changes: list[Change]) -> list[Change]:
    """Those of one impression stay in their order, as each builds on the last."""
    times: dict[tuple[str, str], int] = {}

    def time(change: Change) -> int:
        key = change.slate, change.new.item
        times[key] = max(times.get(key, 0), change.known)
        return times[key]

    return sorted(changes, key=time)


def _with(history: History, touched: Collection[tuple[State | None, State]]) -> History:
    replaced = [_place(history, old) for old, _ in touched if old]
    items = history.items + [new.item for _, new in touched]
    added = np.array([new[1:7] for _, new in touched], history.entries.dtype)
    # `concatenate` takes much longer to compare the two types.
    entries = np.frombuffer(history.entries.tobytes() + added.tobytes(), added.dtype)
    since, position = entries["since"], entries["position"]
    order = np.lexsort((position, since))
    if gone := [at for at in replaced if at is not None]:
        order = order[np.bincount(gone, minlength=len(order))[order] == 0]
    since, position = since[order], position[order]
    if ((since[1:] == since[:-1]) & (position[1:] == position[:-1])).any():
        order = order[np.lexsort((np.array(items)[order], position, since))]
    return _taken(History(items, entries, history.totals, history.began), order)


def _place(history: History, state: State) -> int | None:
    """Where an impression is, unless it has been trimmed."""
    entries = history.entries
    alike = (entries["shown"] == state.shown) & (entries["position"] == state.position)
    found = [at for at in alike.nonzero()[0].tolist() if history.items[at] == state.item]
    return min(found, key=lambda at: abs(entries["since"][at] - state.since), default=None)


def _trimmed(history: History, rules: HistoryRules) -> History:
    if (excess := len(history.items) - rules.limits.impressions) <= 0:
        return history
    liked = history.entries["liked"]
    newest = liked.argsort(kind="stable")[::-1][: rules.limits.positives]
    is_kept = np.arange(len(liked)) >= excess
    is_kept[newest] |= liked[newest] > 0
    return _taken(history, is_kept.nonzero()[0])


def _taken(history: History, places: NDArray[Any]) -> History:
    items = list(map(history.items.__getitem__, places.tolist()))
    return History(items, history.entries.take(places), history.totals, history.began)
