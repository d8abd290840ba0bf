import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from slaterank import metrics

seeded = settings(derandomize=True, max_examples=50, deadline=None)
# Few distinct values, so that ties and groups with one class are common.
rows = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([0.1, 0.25, 0.5, 0.9]), st.integers(0, 3)),
    min_size=1,
    max_size=30,
).map(lambda drawn: [np.array(column) for column in zip(*drawn, strict=True)])


def auc_by_pairs(labels, predictions):
    pairs = itertools.product(predictions[labels == 1], predictions[labels == 0])
    wins = [(high > low) + (high == low) / 2 for high, low in pairs]
    return sum(wins) / len(wins) if wins else math.nan


def test_auc_counts_a_tie_as_half():
    assert metrics.auc(np.array([0, 1, 0, 1]), np.array([0.1, 0.4, 0.4, 0.8])) == 3.5 / 4


@seeded
@given(rows)
def test_auc_is_the_share_of_pairs_in_order(drawn):
    labels, predictions, _ = drawn
    expected = auc_by_pairs(labels, predictions)
    assert metrics.auc(labels, predictions) == pytest.approx(expected, nan_ok=True)


def test_auc_and_log_loss_of_many_float32_rows_match_scikit_learn():
    rng = np.random.default_rng(0)
    predictions = rng.uniform(0.01, 0.99, 200_000).astype(np.float32)
    labels = (rng.random(200_000) < predictions).astype(np.float32)
    assert metrics.auc(labels, predictions) == pytest.approx(roc_auc_score(labels, predictions))
    assert metrics.log_loss(labels, predictions) == pytest.approx(log_loss(labels, predictions))


def test_gauc_weights_groups_by_size_and_counts_those_it_skips():
    labels = np.array([1, 0, 0, 1, 0, 1, 1])
    predictions = np.array([0.9, 0.1, 0.8, 0.5, 0.2, 0.3, 0.4])
    groups = np.array(["a", "a", "b", "b", "b", "c", "c"])
    assert metrics.gauc(labels, predictions, groups) == ((2 * 1 + 3 * 0.5) / 5, 2, 1)


@seeded
@given(rows)
def test_gauc_is_the_weighted_auc_of_each_group(drawn):
    labels, predictions, groups = drawn
    masks = [groups == group for group in set(groups)]
    mixed = [mask for mask in masks if len(set(labels[mask])) == 2]
    result = metrics.gauc(labels, predictions, groups)
    assert (result.groups, result.skipped) == (len(mixed), len(masks) - len(mixed))
    total = sum(auc_by_pairs(labels[mask], predictions[mask]) * mask.sum() for mask in mixed)
    assert result.value == pytest.approx(total / np.sum(mixed) if mixed else math.nan, nan_ok=True)


def test_ndcg_leaves_out_slates_without_gain():
    gains, scores = np.array([0, 3, 1, 0, 0]), np.array([0.9, 0.5, 0.1, 0.2, 0.3])
    expected = (3 / math.log2(3) + 1 / 2) / (3 + 1 / math.log2(3))
    assert metrics.ndcg(gains, scores, np.array([7, 7, 7, 2, 2])) == pytest.approx(expected)


@seeded
@given(rows)
def test_ndcg_matches_scikit_learn_with_ties(drawn):
    gains, scores, slates = drawn
    masks = [slates == slate for slate in set(slates[gains > 0])]
    each = [ndcg_score([gains[m]], [scores[m]]) for m in masks if m.sum() > 1]
    expected = np.mean(each) if each else math.nan
    assert metrics.ndcg(gains, scores, slates) == pytest.approx(expected, nan_ok=True)


def test_log_loss_of_a_certain_mistake_is_finite():
    loss = metrics.log_loss(np.array([1, 0]), np.array([0.5, 1.0], np.float32))
    assert loss == pytest.approx((math.log(2) + math.log(1e7)) / 2)


def test_mae():
    assert metrics.mae(np.array([1.0, -2.0, 10.0]), np.array([2.0, 2.0, 9.0])) == 2


def test_calibration_compares_each_bin():
    result = metrics.calibration(np.array([1, 0, 1, 0]), np.array([0.8, 0.1, 0.6, 0.3]), bins=2)
    assert result.predicted == pytest.approx([0.2, 0.7])
    assert result.observed == pytest.approx([0, 1])
    assert (result.ratio, result.error) == pytest.approx((1.8 / 2, 0.25))


def test_calibration_keeps_equal_predictions_in_one_bin():
    result = metrics.calibration(np.array([0, 0, 1, 1]), np.full(4, 0.5))
    assert (result.rows.tolist(), result.error) == ([4], 0)


@seeded
@given(st.lists(st.integers(0, 1000), min_size=1, max_size=20).filter(any))
def test_gini_is_half_the_relative_mean_difference(counts):
    differences = sum(abs(a - b) for a, b in itertools.product(counts, counts))
    expected = differences / (2 * len(counts) * sum(counts))
    assert metrics.gini(np.array(counts)) == pytest.approx(expected)


def test_no_rows_give_nan_without_a_warning(recwarn):
    none = np.array([])
    values = [f(none, none) for f in (metrics.auc, metrics.mae, metrics.log_loss)]
    values += [metrics.gauc(none, none, none).value, metrics.ndcg(none, none, none)]
    values += [metrics.calibration(none, none).error, metrics.gini(none)]
    assert np.isnan(values).all()
    assert not recwarn
