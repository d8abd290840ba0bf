"""Counters of items, and of the groups of items that share a value: for ever, and fading.

A faded sum is brought to a later time by one multiplication, so counters merge with no rescan.
"""

from collections.abc import Mapping, Sequence
from itertools import product
from operator import add
from typing import Any

from slaterank import columns
from slaterank.config.schema import Feature, Schema
from slaterank.features.appending import Change
from slaterank.features.history import HistoryRules, counted
from slaterank.features.kinds import groupings

HALF_LIVES_H = (1, 8, 72)
MOST_GROUPINGS = 4

# The showings, then the outcomes of the first task, at each half-life.
FADING = [f"counters__{what}_{hours}h" for what in ("shown", "outcomes") for hours in HALF_LIVES_H]
COUNTERS = [columns.COUNTED_AT, *FADING]

Gains = dict[float, list[float]]
"""By the end of a period in seconds: the gain of each of `sum_columns`, then of the showings."""


def counted_groupings(schema: Schema) -> list[Feature]:
    return groupings(schema)[:MOST_GROUPINGS]


def group_key(column: str, value: object) -> str | None:
    """An item with a list of values counts under its first."""
    first = next(iter(value), None) if isinstance(value, list) else value
    return f"{columns.GROUP}{column}={first}" if first else None


def group_keys(features: list[Feature], profile: Mapping[str, Any]) -> list[str]:
    return [key for f in features if (key := group_key(f.column, profile.get(f.column)))]


def sum_columns(tasks: Sequence[str]) -> list[str]:
    sums = [
        name("item", t) for t in tasks for name in (columns.count, columns.weight, columns.total)
    ]
    return [columns.impressions("item"), *sums]


def gain_of(change: Change, rules: HistoryRules) -> tuple[float, list[float]]:
    """An entry of `Gains`, for an impression that a slate has shown."""
    before = change.old if change.old and change.old.listed else None
    end = (change.known // rules.period_us + 1) * rules.period_us / 1e6
    return end, [*rules.gain(before, change.new), 0 if before else change.new.weight]


def tally(gains: Gains, end: float, gain: list[float]) -> None:
    gains[end] = list(map(add, gains[end], gain, strict=True)) if end in gains else gain


def added(row: Mapping[str, Any], tasks: list[str], gains: Gains) -> dict[str, Any]:
    """A row of `item_history` with more."""
    names, before = sum_columns(tasks), row.get(columns.COUNTED_AT) or 0.0
    now, gained = max(before, *gains), map(sum, zip(*gains.values(), strict=True))
    sums = [(row.get(name) or 0) + gain for name, gain in zip(names, gained, strict=False)]
    found = dict(zip(names, sums, strict=True)) | counted("item", tasks, sums[1:])
    found |= {columns.impressions("item"): round(sums[0]), columns.COUNTED_AT: now}
    showings, first_total = -1, 3
    for name, (at, hours) in zip(
        FADING, product((showings, first_total), HALF_LIVES_H), strict=True
    ):
        parts = [(before, row.get(name) or 0), *((end, gain[at]) for end, gain in gains.items())]
        found[name] = sum(value * 0.5 ** ((now - time) / 3600 / hours) for time, value in parts)
    return found
