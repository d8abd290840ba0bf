from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config.news import News
from slaterank.metrics import auc
from slaterank.simulation.behaviour import affinity, attraction, click_chance, play
from slaterank.simulation.feed import logged_slates, retrieve
from slaterank.simulation.visits import schedule
from slaterank.simulation.world import LATER_DAYS, LOGGED_DAYS, World

WORLD = World.create(News())
VISITS = schedule(WORLD, LOGGED_DAYS)[::10]
CANDIDATES = retrieve(WORLD, VISITS, np.random.default_rng(0))
SLATES = logged_slates(WORLD, VISITS, CANDIDATES, np.random.default_rng(1))
OUTCOMES = play(WORLD, VISITS, SLATES, np.random.default_rng(2))


def with_articles(**changes):
    return replace(WORLD, articles=replace(WORLD.articles, **changes))


def test_clicks_are_about_as_common_and_as_predictable_as_on_a_real_feed():
    assert 0.09 < OUTCOMES.clicked.mean() < 0.13
    assert 0.76 < auc(OUTCOMES.clicked.ravel(), OUTCOMES.click_chance.ravel()) < 0.80


def test_outcomes_average_to_their_stated_means():
    clicked = OUTCOMES.clicked
    assert clicked.mean() == pytest.approx(OUTCOMES.click_chance.mean(), rel=0.04)
    assert np.nanmean(OUTCOMES.watch_s) == pytest.approx(
        OUTCOMES.mean_watch_s[clicked].mean(), rel=0.04
    )


def test_watch_time_follows_clicks_only():
    assert np.array_equal(OUTCOMES.watch_s > 0, OUTCOMES.clicked)


def test_the_same_slate_backwards_shows_position_bias():
    first = click_chance(WORLD, VISITS, SLATES)[:, 0]
    last = click_chance(WORLD, VISITS, SLATES[:, ::-1])[:, -1]
    assert (last < 0.6 * first).all()


def test_a_similar_neighbour_crowds_an_article():
    visit = VISITS[:1]
    taste = WORLD.readers.taste(visit.reader, visit.time)[0]
    # Two directions at right angles to each other and to the taste: equally attractive.
    one, other = np.linalg.svd(taste[None])[2][1:3]
    pair = np.array([[0, 1]])
    alike = click_chance(with_articles(content=np.stack([one, one])), visit, pair)
    unlike = click_chance(with_articles(content=np.stack([one, other])), visit, pair)
    assert (alike < 0.8 * unlike).all()


def test_a_strong_neighbour_draws_attention_away_and_more_so_when_near():
    slates = np.tile(np.arange(10), (len(VISITS), 1))

    def first_slot(strong):
        appeal = WORLD.articles.appeal + 3 * np.isin(np.arange(len(WORLD.articles.appeal)), strong)
        return click_chance(with_articles(appeal=appeal), VISITS, slates)[:, 0]

    assert (first_slot([1]) < first_slot([9])).mean() > 0.95
    assert (first_slot([9]) < first_slot([])).all()


def test_taste_drifts_steadily():
    readers = np.arange(1000)
    start, *later = (WORLD.readers.taste(readers, np.full(1000, day)) for day in (0, 1, 9, 16))
    likeness = [(start * taste).sum(axis=1).mean() for taste in later]
    assert likeness[0] > 0.99 > likeness[1] > likeness[2] > 0.5


def test_readers_and_articles_arrive_every_day():
    visits = schedule(WORLD, LOGGED_DAYS)
    assert (visits.time >= WORLD.readers.joined[visits.reader]).all()
    assert np.bincount(WORLD.readers.joined)[1:].tolist() == [100] * 15
    assert np.histogram(WORLD.articles.published, range(17))[0] == pytest.approx(111, abs=1)


def test_the_logging_policy_follows_taste_with_noise():
    assert affinity(WORLD, VISITS, SLATES).mean() > affinity(WORLD, VISITS, CANDIDATES).mean() + 0.1
    best = CANDIDATES[np.arange(len(VISITS)), attraction(WORLD, VISITS, CANDIDATES).argmax(axis=1)]
    assert 0.1 < (SLATES[:, 0] == best).mean() < 0.6


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(1, 60), st.integers(40, 900), st.sampled_from([LOGGED_DAYS, LATER_DAYS]))
def test_candidates_are_distinct_and_published_in_a_world_of_any_size(users, items, days):
    world = World.create(News(users=users, items=items, seed=users))
    visits = schedule(world, days)
    candidates = retrieve(world, visits, np.random.default_rng(0))
    assert set(visits.time.astype(int)) <= set(days)
    assert candidates.shape[1] >= 20
    assert candidates.min() >= 0
    assert (np.diff(candidates) < 0).all()
    assert (world.articles.published[candidates] <= visits.time[:, None]).all()


@pytest.mark.parametrize("length", [1, 3, 80])
def test_a_slate_of_any_length_can_be_played(length):
    chance = play(
        WORLD, VISITS[:50], CANDIDATES[:50, :length], np.random.default_rng(0)
    ).click_chance
    assert chance.shape == (50, length)
    assert ((chance > 0) & (chance < 1)).all()
