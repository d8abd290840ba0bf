"""Sums over the earlier rows that share a key, as they stood when each row was shown."""

from typing import NamedTuple, Self

import numpy as np

from slaterank.metrics import Array

MICROS_PER_HOUR = 3_600_000_000
TICKS = 1 << 32


class Clock:
    """It numbers the instants when anything happened, so that a key and a time fit one integer."""

    def __init__(self, shown: Array, *known: Array) -> None:
        self.instants = np.unique(np.concatenate([np.unique(times) for times in (shown, *known)]))
        self.now = self.instants.searchsorted(shown)

    def after(self, times: Array) -> Array:
        """The first instant that sees what happened at each of these times."""
        return self.instants.searchsorted(times, "right")

    def ago(self, hours: float) -> Array:
        then: Array = self.instants[self.now] - hours * MICROS_PER_HOUR
        return self.instants.searchsorted(then)


class Keys:
    """Rows in the order of their keys and times, which makes each search a short one."""

    def __init__(self, keys: Array, clock: Clock) -> None:
        """keys [rows, members]; a negative one is none."""
        self.count, self.clock = len(keys), clock
        rows, members = np.nonzero(keys >= 0)
        dense = np.unique(keys[rows, members], return_inverse=True)[1] * TICKS
        order = (dense + clock.now[rows]).argsort(kind="stable")
        self.rows, self.starts = rows[order], dense[order]
        self._members = np.bincount(rows, minlength=self.count)

    def by_row(self, values: Array) -> Array:
        """The mean over each row's keys; NaN where it has none."""
        with np.errstate(invalid="ignore"):
            means = np.bincount(self.rows, values, self.count) / self._members
        return np.asarray(means, np.float32)


class Tally(NamedTuple):
    """Some rows as events. Its results are in the order of the `keys`."""

    keys: Keys
    rows: Array  # of the events
    stamps: Array
    first: Array  # for each key, its first event
    end: Array  # and the first that it does not see yet

    @classmethod
    def of(cls, keys: Keys, ticks: Array, happened: Array) -> Self:
        """[rows]: from when each counts, by `Clock.after`, and whether it is an event at all."""
        chosen = happened[keys.rows]
        rows = keys.rows[chosen]
        stamps = keys.starts[chosen] + ticks[rows]
        order = stamps.argsort(kind="stable")
        stamps = stamps[order]
        end = stamps.searchsorted(keys.starts + keys.clock.now[keys.rows], "right")
        return cls(keys, rows[order], stamps, stamps.searchsorted(keys.starts), end)

    def within(self, hours: float) -> Tally:
        start = self.keys.starts + self.keys.clock.ago(hours)[self.keys.rows]
        return self._replace(first=self.stamps.searchsorted(start, "right"))

    def sum(self, values: Array) -> Array:
        """values [rows]"""
        running = np.append(0, values[self.rows].cumsum(dtype=np.float64))
        return np.asarray(running[self.end] - running[self.first])

    def back(self, steps: int = 1) -> Array:
        """The row of the last event, or of one before it; -1 where there is none."""
        at = self.end - steps
        rows: Array = np.append(self.rows, [-1])[np.where(at >= self.first, at, -1)]
        return rows
