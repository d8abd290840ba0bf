"""Seven more days of the feed, in which some readers are served by a recommender under test.

Every recommender meets a copy of the same readers, at the same moments and with the same
candidates. It is too small a part of the feed to move what is known of articles: that comes from
`traffic`, the same for all. So one reader's luck never reaches another, as the intervals need.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

import numpy as np
import pyarrow as pa

from slaterank.simulation import logs
from slaterank.simulation.behaviour import play
from slaterank.simulation.feed import retrieve
from slaterank.simulation.visits import DAYPARTS, DEVICES, Visits, schedule
from slaterank.simulation.world import LATER_DAYS, Array, World

ROUNDS_PER_DAY = 2


class Recommender(Protocol):
    def slate(
        self, user_id: str, item_ids: list[str], context: Mapping[str, str], time: datetime
    ) -> Sequence[str]:
        """Ten of the items, in the order to show them."""

    def learn(self, impressions: pa.Table, now: datetime) -> None:
        """Take in what its readers did since the last call, in the format of the logs."""


@dataclass(frozen=True)
class Tally:
    """What one recommender brought about. Each of the first four has a value per reader."""

    page_views: Array  # articles opened
    stay_s: Array  # seconds spent reading them
    expected_page_views: Array  # for the slates shown, without the luck of each click
    expected_stay_s: Array
    item_impressions: Array
    category_impressions: Array


@dataclass(frozen=True)
class _Round:
    visits: Visits
    candidates: Array
    end: float


class Experiment:
    def __init__(self, world: World, users: int) -> None:
        """Enrol this many readers at random, or all if the world has fewer."""
        rng = np.random.default_rng([world.news.seed, 3])
        self.world = world
        self.readers = rng.permutation(len(world.readers.joined))[:users]
        self._visits = schedule(world, LATER_DAYS)
        enrolled = self._visits[np.isin(self._visits.reader, self.readers)]
        ends = (enrolled.time * ROUNDS_PER_DAY // 1 + 1) / ROUNDS_PER_DAY
        rounds = {end: enrolled[ends == end] for end in np.unique(ends)}
        self._rounds = [_Round(due, retrieve(world, due, rng), end) for end, due in rounds.items()]

    def traffic(self) -> Iterator[tuple[pa.Table, datetime]]:
        """The whole feed under its own recommender, cut at the instants when `run` feeds back."""
        start, time = 0.0, self._visits.time
        for round_ in self._rounds:
            visits = self._visits[(start <= time) & (time < round_.end)]
            impressions = pa.concat_tables(logs.logged_impressions(self.world, visits))
            yield _anonymous(impressions), logs.instant(round_.end)
            start = round_.end

    def run(self, recommender: Recommender, luck: int) -> Tally:
        """Play the seven days. `luck` seeds the clicks and watch times."""
        rng = np.random.default_rng([self.world.news.seed, 4, luck])
        articles = self.world.articles
        totals = np.zeros((len(self.world.readers.joined), 4))
        shown = np.zeros(len(articles.published))
        for round_ in self._rounds:
            visits = round_.visits
            slates = _ask(recommender, visits, round_.candidates)
            outcomes = play(self.world, visits, slates, rng)
            chance = outcomes.click_chance
            measures = [outcomes.clicked, outcomes.watch_s, chance, chance * outcomes.mean_watch_s]
            np.add.at(totals, visits.reader, np.nansum(measures, axis=2).T)
            np.add.at(shown, slates, 1)
            logged = logs.impression_table(visits, slates, outcomes)
            recommender.learn(logged, logs.instant(round_.end))
        views, stay_s, expected_views, expected_stay_s = totals[self.readers].T
        by_category = np.bincount(articles.category, shown)
        return Tally(views, stay_s, expected_views, expected_stay_s, shown, by_category)


def _anonymous(impressions: pa.Table) -> pa.Table:
    """Each slate under a user of its own: these rows matter only for the history of items."""
    place = impressions.column_names.index("user_id")
    return impressions.set_column(place, "user_id", impressions["slate_id"])


def _ask(recommender: Recommender, visits: Visits, candidates: Array) -> Array:
    item_ids = np.reshape(logs.item_ids(candidates.ravel()).to_pylist(), candidates.shape).tolist()
    user_ids = logs.user_ids(visits.reader).to_pylist()
    slates = []
    for row, daypart in enumerate(visits.daypart):
        context = {"device": DEVICES[visits.device[row]], "daypart": DAYPARTS[daypart]}
        chosen = recommender.slate(
            user_ids[row], item_ids[row], context, logs.instant(visits.time[row])
        )
        slates.append(candidates[row, [item_ids[row].index(item) for item in chosen]])
    return np.stack(slates)
