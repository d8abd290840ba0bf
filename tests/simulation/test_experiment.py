import numpy as np
import pyarrow as pa
import pytest

from slaterank.config.news import News
from slaterank.evaluation.effects import paired
from slaterank.simulation.experiment import ROUNDS_PER_DAY, Experiment
from slaterank.simulation.logs import instant
from slaterank.simulation.visits import schedule
from slaterank.simulation.world import LATER_DAYS, World

WORLD = World.create(News(users=400))
EXPERIMENT = Experiment(WORLD, users=200)


class Sorter:
    """Shows the articles that come first by a key, and remembers what it was told."""

    def __init__(self, key):
        self.key, self.requests, self.lessons = key, [], []

    def slate(self, user_id, item_ids, context, time):
        self.requests.append((user_id, item_ids, context))
        return sorted(item_ids, key=lambda item: self.key[int(item[1:])])[:10]

    def learn(self, impressions, now):
        self.lessons.append((impressions, now))


def test_every_recommender_meets_the_same_requests_and_the_better_one_wins():
    good, poor = Sorter(-WORLD.articles.appeal), Sorter(WORLD.articles.appeal)
    tallies = EXPERIMENT.run(good, luck=0), EXPERIMENT.run(poor, luck=1)
    assert good.requests == poor.requests
    assert paired(*(tally.expected_page_views for tally in tallies)).low > 0.5


def test_the_tally_is_that_of_the_impressions_fed_back():
    recommender = Sorter(-WORLD.articles.appeal)
    tally = EXPERIMENT.run(recommender, luck=0)
    log = pa.concat_tables(table for table, _ in recommender.lessons).to_pandas()
    enrolled = [f"u{reader}" for reader in EXPERIMENT.readers]
    totals = log.groupby("user_id")[["clicked", "watch_s"]].sum()
    assert set(totals.index) == set(enrolled)
    assert (log.groupby("slate_id").size() == 10).all()
    assert tally.page_views.tolist() == totals.clicked[enrolled].tolist()
    assert tally.stay_s == pytest.approx(totals.watch_s[enrolled].to_numpy(), abs=1)
    assert tally.category_impressions.sum() == 10 * len(recommender.requests)
    assert tally.page_views.sum() == pytest.approx(tally.expected_page_views.sum(), rel=0.06)
    assert tally.stay_s.sum() == pytest.approx(tally.expected_stay_s.sum(), rel=0.08)


def test_feedback_covers_seven_more_days_and_never_the_future():
    recommender = Sorter(np.zeros(len(WORLD.articles.appeal)))
    EXPERIMENT.run(recommender, luck=0)
    assert len(recommender.lessons) == 7 * ROUNDS_PER_DAY
    previous = instant(9)
    traffic = list(EXPERIMENT.traffic())
    assert sum(len(table) for table, _ in traffic) == 10 * len(schedule(WORLD, LATER_DAYS))
    for (own, now), (feed, cut) in zip(recommender.lessons, traffic, strict=True):
        times = pa.concat_tables([own, feed])["shown_at"].unique().to_pylist()
        assert previous <= min(times) <= max(times) < now == cut
        previous = now
    assert previous == instant(16)
