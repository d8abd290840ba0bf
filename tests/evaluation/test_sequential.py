"""Simulated experiments, each looked at again and again."""

import math

import numpy as np
import pytest
from scipy import stats

from slaterank.evaluation.sequential import (
    Group,
    Level,
    alpha_of,
    between,
    is_split_as_asked,
    within,
)
from slaterank.ranking.arms import team_draft
from slaterank.ranking.receipts import Placer

USERS, ITEMS, LOOKS, SHARES = 4000, 30, 20, (0.1, 0.25, 0.5, 0.5)


def looks(rng, gain):
    """The interval at each look. A few users are very heavy, the share grows, and both arms show
    the item that the clicks of both have made the favourite."""
    pace, keen = rng.lognormal(-1, 1.5, USERS), rng.beta(2, 8, USERS)
    earlier, draws = rng.poisson(20 * pace * keen), rng.random(USERS)
    appeal, counters, before = rng.uniform(0.5, 1.5, ITEMS), np.ones(ITEMS), None
    for look in range(LOOKS):
        if (share := SHARES[look * len(SHARES) // LOOKS]) != before:
            before, clicks, visits = share, np.zeros(USERS), np.zeros(USERS)
        treated, favourite = draws < share, rng.choice(ITEMS, p=counters / counters.sum())
        new = rng.poisson(pace)
        clicked = rng.poisson(3 * new * keen * appeal[favourite] * (1 + gain * treated))
        counters[favourite] += clicked.sum() / 1000
        clicks, visits = clicks + clicked, visits + new
        groups = (
            Group(clicks[arm], earlier[arm])
            for arm in (treated & (visits > 0), ~treated & (visits > 0))
        )
        yield between(*groups, Level(alpha_of(SHARES.index(share)), int(visits.sum())))


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0, 0.2])
def test_at_most_one_experiment_in_twenty_ever_misses_the_truth(gain):
    rng = np.random.default_rng(0)
    runs = [list(looks(rng, gain)) for _ in range(1000)]
    missed = np.mean([any(gain < e.low or e.high < gain for e in run) for run in runs])
    print(f"missed {missed:.1%}; found at the end {np.mean([run[-1].low > 0 for run in runs]):.1%}")
    assert missed <= 0.05
    assert all(math.isfinite(run[-1].low) for run in runs)
    assert not gain or np.mean([run[-1].low > 0 for run in runs]) > 0.8


def test_earlier_totals_narrow_an_interval():
    rng = np.random.default_rng(0)
    pace = rng.lognormal(1, 1, (2, 2000))
    totals, earlier = rng.poisson(pace), rng.poisson(5 * pace)
    told, untold = (
        between(*map(Group, totals, e, strict=True), Level()) for e in (earlier, 0 * earlier)
    )
    assert told.high - told.low < (untold.high - untold.low) / 2


def test_one_planned_look_is_about_a_t_test():
    new, old = np.random.default_rng(0).normal([[10.1], [10]], 1, (2, 500))
    halves = between(Group(new, 0 * new), Group(old, 0 * old), Level())
    assert halves.p_value == pytest.approx(stats.ttest_ind(new, old).pvalue, abs=0.02)
    assert within(new, old, Level()).p_value == pytest.approx(
        stats.ttest_rel(new, old).pvalue, abs=0.005
    )


def test_an_arm_that_loses_users_is_noticed():
    assert is_split_as_asked(1020, 10_000, 0.1, 50_000)
    assert not is_split_as_asked(850, 10_000, 0.1, 50_000)


@pytest.mark.slow
def test_interleaving_needs_a_tenth_of_the_users():
    """Both rankers see each item's appeal through noise, and differ in how much. Users needed for
    a power are proportional to the variance over the square of the expected lead."""
    rng, users, slates, seen = np.random.default_rng(0), 30_000, 3, 1 / np.arange(1, 11) ** 0.7
    pace, keen = rng.poisson(rng.lognormal(0.5, 1, users)) + 1, rng.beta(2, 5, users)
    appeal = rng.beta(1, 4, (users * slates, 30))
    noise = rng.normal(0, 0.15, appeal.shape)
    old, new = (np.argsort(-(appeal + scale * noise))[:, :10] for scale in (1, 0.9))
    worth = [np.take_along_axis(appeal, order, 1) @ seen for order in (old, new)]
    assert worth[1].mean() / worth[0].mean() == pytest.approx(1.02, abs=0.005)

    credit = np.zeros((2, len(appeal)))
    for row, orders in enumerate(zip(old.tolist(), new.tolist(), strict=True)):
        for weight, (item, team) in zip(seen, team_draft(*orders, rng.random), strict=False):
            if team != Placer.RANKER:
                credit[team - Placer.CONTROL, row] += weight * appeal[row, item]

    def per_user(by_slate):
        return by_slate.reshape(users, slates).mean(1) * pace * keen

    lead, credits = per_user(worth[1] - worth[0]).mean(), list(map(per_user, credit))
    split = 4 * rng.poisson(per_user(worth[0])).var() / lead**2
    mixed = (rng.poisson(credits[1]) - rng.poisson(credits[0])).var() / (
        credits[1] - credits[0]
    ).mean() ** 2
    print(f"an A/B test needs {split / mixed:.1f} times the users")
    assert split > 10 * mixed
