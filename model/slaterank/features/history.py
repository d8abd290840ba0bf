"""A user's history: their last impressions as they stand now, and their lifetime totals."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from operator import sub
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features.kinds import KINDS
from slaterank.features.kinds.category import Category

_CODEC = pa.Codec("zstd", 1)


class State(NamedTuple):
    """One impression at one time. All times here are microseconds since 1970."""

    item: str
    since: int  # when it was first reported, as far as features are concerned
    shown: int
    liked: int  # when a binary outcome was first positive; else 0
    position: int
    context: tuple[int, ...]
    outcomes: tuple[float, ...]  # NaN where there is none
    weight: float
    listed: bool  # whether a slate has shown it, or only an outcome has named it
    hidden: bool = False  # whether its outcomes are held out


class _Packed(msgspec.Struct, array_like=True):
    tasks: list[str]
    context: list[str]
    items: list[str]
    entries: bytes
    totals: list[float]
    began: int


@dataclass
class History:
    """Entries run from the oldest. Those before the last `impressions` are kept as positives."""

    items: list[str]
    entries: NDArray[Any]
    totals: list[float]  # impressions; then for each task the count, the weight and the total
    began: int = 0  # a visitor's present visit

    @property
    def latest(self) -> int:
        return int(self.entries["since"][-1]) if self.items else 0


class HistoryRules:
    """How one schema's histories are kept, changed and stored."""

    def __init__(self, schema: Schema) -> None:
        self.limits, self.tasks = schema.features.history, list(schema.tasks)
        context = schema.attributes["context"]
        self.context = [f.column for f in context if KINDS[f.kind].stored == "VARCHAR"]
        self.dtype = _entry(len(self.context), len(self.tasks))
        self.steps = [list(map(self.tasks.index, schema.conditions(task))) for task in self.tasks]
        self.binary = [task.kind == "binary" for task in schema.tasks.values()]
        self.visit_us = 60_000_000 * self.limits.visit_minutes
        self.period_us = 60_000_000 * self.limits.snapshot_minutes
        self.total_columns = [columns.impressions("user")] + [
            name("user", task)
            for task in self.tasks
            for name in (columns.count, columns.weight, columns.total)
        ]

    def empty(self) -> History:
        return History([], np.zeros(0, self.dtype), [0.0] * len(self.total_columns))

    def observed(self, outcomes: NDArray[Any]) -> NDArray[Any]:
        """[..., tasks], with NaN where a step of the funnel before a task is not 1."""
        seen = outcomes.copy()
        for task, steps in enumerate(self.steps):
            for step in steps:
                seen[..., task][outcomes[..., step] != 1] = np.nan
        return seen

    def gain(self, old: State | None, new: State) -> list[float]:
        """What the totals gain when an impression is new, or has changed."""
        return (
            list(map(sub, self._sums(new), self._sums(old), strict=True))
            if old
            else self._sums(new)
        )

    def _sums(self, state: State) -> list[float]:
        found, outcomes = [1.0], state.outcomes
        for value, steps in zip(outcomes, self.steps, strict=True):
            counts = not math.isnan(value) and all(outcomes[step] == 1 for step in steps)
            found += (1, state.weight, state.weight * value) if counts else (0, 0, 0)
        return found

    def features(self, history: History) -> dict[str, Any]:
        """The row of the view `user_history`."""
        start = len(history.items) - min(self.limits.recent_items, self.limits.impressions)
        recent = self.observed(history.entries["outcomes"][max(start, 0) :]).T.tolist()
        row = {columns.impressions("user"): round(history.totals[0])}
        row |= counted("user", self.tasks, history.totals[1:])
        lists = {columns.recent(task): each for task, each in zip(self.tasks, recent, strict=True)}
        items = history.items[max(start, 0) :]
        return {**row, **lists, columns.RECENT_ITEMS: items, columns.EVENTS: self.pack(history)}

    def pack(self, history: History) -> bytes:
        fields = history.items, history.entries.tobytes(), history.totals, history.began
        plain = msgspec.msgpack.encode(_Packed(self.tasks, self.context, *fields))
        return len(plain).to_bytes(4) + bytes(_CODEC.compress(plain, asbytes=True))

    def unpack(self, stored: bytes) -> History:
        """It may have been packed for a schema that has more."""
        plain = _CODEC.decompress(stored[4:], int.from_bytes(stored[:4]), asbytes=True)
        packed = _UNPACK(plain)
        if (packed.tasks, packed.context) == (self.tasks, self.context):
            return History(
                packed.items, np.frombuffer(packed.entries, self.dtype), packed.totals, packed.began
            )
        theirs = np.frombuffer(packed.entries, _entry(len(packed.context), len(packed.tasks)))
        entries, totals = np.zeros(len(theirs), self.dtype), self.empty().totals
        for name in ("since", "shown", "liked", "position"):
            entries[name] = theirs[name]
        entries["outcomes"], totals[0] = np.nan, packed.totals[0]
        for at, name in enumerate(self.context):
            if name in packed.context:
                entries["context"][:, at] = theirs["context"][:, packed.context.index(name)]
        for at, task in enumerate(self.tasks):
            if task in packed.tasks:
                place = packed.tasks.index(task)
                entries["outcomes"][:, at] = theirs["outcomes"][:, place]
                totals[1 + 3 * at : 4 + 3 * at] = packed.totals[1 + 3 * place : 4 + 3 * place]
        return History(packed.items, entries, totals, packed.began)

    def of_row(self, row: Any) -> History:
        """From a row of `user_history`. One of format 1 has only the recent items, and no times."""
        if stored := row.get(columns.EVENTS):
            return self.unpack(stored)
        history = self.empty()
        history.items = list(row.get(columns.RECENT_ITEMS) or [])
        history.entries = np.zeros(len(history.items), self.dtype)
        for at, task in enumerate(self.tasks):
            history.entries["outcomes"][:, at] = row.get(columns.recent(task)) or np.nan
        return history


def counted(side: str, tasks: list[str], sums: Sequence[float]) -> dict[str, Any]:
    """The count and the rate of each task, from its count, its weight and its total."""
    row: dict[str, Any] = {}
    for at, task in enumerate(tasks):
        count, weight, total = sums[3 * at : 3 * at + 3]
        row[columns.count(side, task)], is_known = round(count), round(count) and weight
        row[columns.rate(side, task)] = float(np.float32(total / weight)) if is_known else None
    return row


def context_hash(value: object) -> int:
    """0 stands for an unknown value, which matches nothing."""
    return zlib.crc32(Category.spelling(value).encode()) >> 1 if isinstance(value, str) else 0


def _entry(context: int, tasks: int) -> np.dtype[Any]:
    times = [(name, "<i8") for name in ("since", "shown", "liked")]
    return np.dtype(
        [*times, ("position", "<i2"), ("context", "<i4", (context,)), ("outcomes", "<f4", (tasks,))]
    )


_UNPACK = msgspec.msgpack.Decoder(_Packed).decode
