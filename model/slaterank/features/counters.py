"""Counters of items, and of the groups of items that share a value: for ever, and fading.

A faded sum is brought to a later time by one multiplication, so counters merge with no rescan.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from slaterank import columns
from slaterank.config.schema import Feature, Schema
from slaterank.features.history import counted
from slaterank.features.kinds import groupings

HALF_LIVES_H = (1, 8, 72)
MOST_GROUPINGS = 4

# The showings, then the outcomes of the first task, at each half-life.
FADING = [f"counters__{what}_{hours}h" for what in ("shown", "outcomes") for hours in HALF_LIVES_H]
COUNTERS = [columns.COUNTED_AT, *FADING]


def counted_groupings(schema: Schema) -> list[Feature]:
    return groupings(schema)[:MOST_GROUPINGS]


def group_key(column: str, value: object) -> str | None:
    """An item with a list of values counts under its first."""
    first = next(iter(value), None) if isinstance(value, list) else value
    return f"{columns.GROUP}{column}={first}" if first else None


def sum_columns(tasks: Sequence[str]) -> list[str]:
    sums = [
        name("item", t) for t in tasks for name in (columns.count, columns.weight, columns.total)
    ]
    return [columns.impressions("item"), *sums]


def added(
    row: Mapping[str, Any], tasks: list[str], by_period: Mapping[float, Sequence[float]]
) -> dict[str, Any]:
    """A row of `item_history` with more: for the ends of some periods, in seconds, the gain of each
    of `sum_columns` and last of the showings' weight."""
    names = sum_columns(tasks)
    before = row.get(columns.COUNTED_AT) or 0.0
    now = max(before, *by_period)
    sums = [
        (row.get(name) or 0) + sum(g[at] for g in by_period.values())
        for at, name in enumerate(names)
    ]
    found = dict(zip(names, sums, strict=True)) | counted("item", tasks, sums[1:])
    found |= {columns.impressions("item"): round(sums[0]), columns.COUNTED_AT: now}
    for at, name in enumerate(FADING):
        half_life, gain = (
            3600 * HALF_LIVES_H[at % len(HALF_LIVES_H)],
            3 if at >= len(HALF_LIVES_H) else -1,
        )
        parts = [(before, row.get(name) or 0), *((end, g[gain]) for end, g in by_period.items())]
        found[name] = sum(value * 0.5 ** ((now - time) / half_life) for time, value in parts)
    return found
