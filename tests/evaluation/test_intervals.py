import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from slaterank import metrics
from slaterank.evaluation import intervals
from slaterank.evaluation.drift import stability_index

TRIALS = 400


def world(rng, size, base=-1.5):
    """Users of unequal activity, whose tastes each model sees with an error of its own."""
    users = np.repeat(np.arange(size), 1 + rng.geometric(0.1, size))

    def draw(shared):
        return shared * rng.normal(size=size)[users] + rng.normal(size=len(users))

    logit = base + draw(1)
    clicks = (rng.random(len(users)) < expit(logit)).astype(float)
    seconds = np.exp(0.3 * (logit + draw(1)))
    return users, clicks, seconds, logit + 0.7 * draw(1), logit + draw(1)


def measured(users, clicks, seconds, own, rival):
    auc = intervals.accuracy(True, clicks, own, rival, users)
    mae = intervals.accuracy(False, seconds, np.exp(0.3 * own), np.exp(0.3 * rival), users)
    return {
        "AUC": auc.own.interval(),
        "lead in AUC": auc.lead.interval(),
        "MAE": mae.own.interval(),
        "lead in MAE": mae.lead.interval(),
        "calibration": intervals.calibration_ratio(clicks, expit(own), users),
        "concordance": intervals.concordance(clicks * seconds, own, users).interval(),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("size", "base"), [(50, -1.5), (300, -1.5), (400, -5.2)])
def test_intervals_cover_the_truth_95_times_in_100(size, base):
    rng = np.random.default_rng(0)
    truth = measured(*world(rng, 150_000, base))
    trials = [measured(*world(rng, size, base)) for _ in range(TRIALS)]
    for name, true in truth.items():
        found = [trial[name] for trial in trials if trial[name].bounded]
        assert len(found) > 0.9 * TRIALS
        assert 0.91 < np.mean([i.low <= true.value <= i.high for i in found]) < 0.99, name


@pytest.mark.slow
@pytest.mark.parametrize("after", [[0.25, 0.25, 0.25, 0.25], [0.15, 0.2, 0.3, 0.35]])
def test_the_interval_of_drift_covers_the_truth_for_an_attribute_of_users(after):
    rng, before = np.random.default_rng(0), np.full(4, 0.25)
    true, covered = (after - before) @ np.log(after / before), []
    for _ in range(TRIALS):
        users = np.repeat(np.arange(600), rng.geometric(0.1, 600))
        values = np.concatenate([rng.choice(4, 450, p=before), rng.choice(4, 150, p=after)])
        index = stability_index(values[users], users >= 450, users)
        covered.append(index.low <= true <= index.high)
    assert np.mean(covered) > 0.92


def test_repeating_each_users_rows_adds_no_certainty():
    rows = world(np.random.default_rng(0), 100)
    repeated = measured(*(np.tile(column, 5) for column in rows))
    for name, once in measured(*rows).items():
        assert repeated[name] == pytest.approx(once)


def test_concordance_is_the_auc_and_weighs_pairs_by_their_gap():
    users, clicks, seconds, own, _ = world(np.random.default_rng(0), 12)
    tied = own.round()
    assert intervals.concordance(clicks, tied, users).value == pytest.approx(
        metrics.auc(clicks, tied)
    )
    pairs = itertools.combinations(np.argsort(seconds), 2)
    gaps, wins = np.transpose(
        [(seconds[b] - seconds[a], (1 + np.sign(tied[b] - tied[a])) / 2) for a, b in pairs]
    )
    expected = np.average(wins, weights=gaps)
    assert intervals.concordance(seconds, tied, users).value == pytest.approx(expected)


def test_with_a_row_to_a_user_the_mean_error_has_the_textbook_interval():
    errors = np.random.default_rng(0).random(500)
    found = intervals.mean_error(errors, np.zeros(500), np.arange(500)).interval()
    assert found[1:] == pytest.approx(stats.ttest_1samp(errors, 0).confidence_interval())


@pytest.mark.parametrize("clicks", [0, 1, 7])
def test_a_few_clicks_give_no_bounds_however_well_they_are_ranked(clicks):
    users = np.arange(1000)
    labels = (users < clicks).astype(float)
    assert not intervals.concordance(labels, labels, users).interval().bounded
    assert not intervals.calibration_ratio(labels, labels, users).bounded


def test_slates_stand_in_for_a_few_users():
    slates = np.arange(100)
    assert intervals.number_users(slates % 30, slates).max() == 29
    assert intervals.number_users(slates % 3, slates).max() == 99
