"""When readers ask for a slate, and on what."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from slaterank.simulation.world import LOGGED_DAYS, Array, World

DEVICES = ("phone", "tablet", "desktop")
DAYPARTS = ("night", "morning", "afternoon", "evening")
DAYPART_SHARES = (0.08, 0.3, 0.27, 0.35)
USUAL_DEVICE_SHARE = 0.8


@dataclass(frozen=True)
class Visits:
    """Requests for one slate each, in order of time."""

    number: Array
    reader: Array
    time: Array
    device: Array

    @property
    def daypart(self) -> Array:
        return np.asarray(self.time % 1 * len(DAYPARTS), np.intp)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def schedule(world: World, days: range) -> Visits:
    """The visits of these days. Whoever has joined by their end comes at least once."""
    rng = np.random.default_rng([world.news.seed, 1, days.start])
    readers = world.readers

    def expected(period: range) -> Array:
        present = period.stop - np.maximum(readers.joined, period.start)
        return np.asarray(readers.activity * present)[present > 0]

    rate = (world.news.visits - 1) / expected(LOGGED_DAYS).mean()
    counts = 1 + rng.poisson(rate * expected(days))
    reader = np.arange(len(counts)).repeat(counts)
    size = len(reader)
    day = rng.integers(np.maximum(readers.joined[reader], days.start), days.stop)
    daypart = rng.choice(len(DAYPARTS), size, p=DAYPART_SHARES)
    time = day + (daypart + rng.random(size)) / len(DAYPARTS)
    usual = rng.random(size) < USUAL_DEVICE_SHARE
    device = np.where(usual, readers.device[reader], rng.integers(len(DEVICES), size=size))
    order = np.argsort(time)
    return Visits(np.arange(size), reader[order], time[order], device[order])
