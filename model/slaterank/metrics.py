"""Metrics over whole arrays. One that is undefined, such as the AUC of one class, is NaN.

Rows with equal predictions share their ranks, so the order of the rows never changes a result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

LEAST_PROBABILITY = 1e-7  # float32 cannot tell a probability nearer to 1 from certainty


class GroupedAuc(NamedTuple):
    value: float
    groups: int  # those that were scored
    skipped: int  # those with one class


class Calibration(NamedTuple):
    """Mean prediction and mean outcome in bins of about equal size, from low to high."""

    predicted: NDArray[np.float64]
    observed: NDArray[np.float64]
    rows: Array  # by their weights

    @property
    def ratio(self) -> float:
        """The predicted total over the observed one."""
        return _quotient(self.predicted @ self.rows, self.observed @ self.rows)

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap in a row's bin."""
        return _quotient(np.abs(self.predicted - self.observed) @ self.rows, self.rows.sum())


def auc(labels: Array, predictions: Array) -> float:
    """The chance that a positive row is predicted above a negative one. A tie counts half."""
    positive = labels > 0
    positives, negatives = np.sort(predictions[positive]), np.sort(predictions[~positive])
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return _quotient(int(below + not_above), 2 * len(positives) * len(negatives))


def gauc(labels: Array, predictions: Array, groups: Array) -> GroupedAuc:
    """The AUC within each group, averaged with the groups' sizes as weights."""
    ranking = _rank(predictions, groups)
    positive = labels[ranking.order] > 0
    sizes = np.bincount(ranking.group)
    positives = np.bincount(ranking.group, positive)
    places = np.bincount(ranking.group, ranking.share_ties(ranking.place) * positive)
    pairs = positives * (sizes - positives)
    inversions = places - positives * (positives - 1) / 2
    mixed = pairs > 0
    total = (1 - inversions[mixed] / pairs[mixed]) @ sizes[mixed]
    rows = int(sizes[mixed].sum())
    return GroupedAuc(_quotient(total, rows), int(mixed.sum()), int((~mixed).sum()))


def ndcg(gains: Array, scores: Array, slates: Array) -> float:
    return _mean(ndcgs(gains, scores, slates)[0])


def ndcgs(gains: Array, scores: Array, slates: Array) -> tuple[Array, Array]:
    """That of each slate of two or more that has any gain, and a row of the slate.

    Gains are linear, and not negative.
    """
    achieved, ideal = _dcg(gains, scores, slates), _dcg(gains, gains, slates)
    _, first, sizes = np.unique(slates, return_index=True, return_counts=True)
    ordered = (ideal > 0) & (sizes > 1)
    return achieved[ordered] / ideal[ordered], first[ordered]


def selection_score(outcomes: Array, scores: Array, slates: Array) -> float:
    """What chooses epochs and trials: the concordance over all rows, and that within slates.

    The first mostly rewards telling users apart, and the second is what a ranker is for. It counts
    for half, times the share of rows in slates of two or more.
    """
    pooled, within = (_concordance(outcomes, scores, g) for g in (np.zeros_like(slates), slates))
    sizes = np.unique(slates, return_counts=True)[1]
    share = sizes[sizes > 1].sum() / max(len(slates), 1)
    return pooled if math.isnan(within) else float(pooled + share / 2 * (within - pooled))


def _concordance(outcomes: Array, scores: Array, groups: Array) -> float:
    """The share of pairs in a group that are in order, weighted by the gap of their outcomes.

    For outcomes of 0 and 1 that is the AUC.
    """

    def leads(by: Array) -> float:
        ranking = _rank(by, groups)
        below = (
            np.bincount(ranking.group)[ranking.group] - 1 - 2 * ranking.share_ties(ranking.place)
        )
        return float(outcomes[ranking.order] @ below)

    return (1 + _quotient(leads(scores), leads(outcomes))) / 2


def log_loss(labels: Array, predictions: Array, weights: Array | None = None) -> float:
    likelihood = np.where(labels > 0, predictions, 1 - predictions.astype(np.float64))
    losses = -np.log(np.maximum(likelihood, LEAST_PROBABILITY))
    return _mean(losses) if weights is None else _quotient(losses @ weights, weights.sum())


def mae(labels: Array, predictions: Array) -> float:
    return _mean(np.abs(labels - predictions))


def calibration(
    labels: Array, predictions: Array, weights: Array | None = None, bins: int = 10
) -> Calibration:
    ordered = np.sort(predictions)
    edges = ordered[np.arange(1, bins) * len(ordered) // bins] if len(ordered) else ordered
    index = np.searchsorted(edges, predictions, "right")
    weights = np.ones(len(labels)) if weights is None else weights
    rows = np.bincount(index, weights)
    used = rows > 0
    predicted, observed = (
        np.bincount(index, v * weights)[used] / rows[used] for v in (predictions, labels)
    )
    return Calibration(predicted, observed, rows[used])


def gini(counts: Array) -> float:
    """0 when all counts are equal, near 1 when one holds all. Pass the zeros too."""
    size = len(counts)
    weights = np.arange(1 - size, size, 2, dtype=np.float64)
    return _quotient(weights @ np.sort(counts), size * float(counts.sum()))


class _Ranking(NamedTuple):
    """Rows sorted by group and then by falling score."""

    order: NDArray[np.intp]
    group: NDArray[np.intp]  # 0, 1, 2, ...
    place: NDArray[np.intp]  # within the group, from 0
    tie: NDArray[np.intp]  # the same for rows of one group and one score

    def share_ties(self, values: Array) -> NDArray[np.float64]:
        return (np.bincount(self.tie, values) / np.bincount(self.tie))[self.tie]


def _rank(scores: Array, groups: Array) -> _Ranking:
    order = np.lexsort((-scores.astype(np.float64), groups))
    new_group = _starts_of_runs(groups[order])
    group = np.cumsum(new_group) - 1
    place = np.arange(len(order)) - np.flatnonzero(new_group)[group]
    return _Ranking(order, group, place, np.cumsum(new_group | _starts_of_runs(scores[order])) - 1)


def _starts_of_runs(values: Array) -> NDArray[np.bool_]:
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def _dcg(gains: Array, scores: Array, slates: Array) -> Array:
    ranking = _rank(scores, slates)
    discounts = ranking.share_ties(1 / np.log2(ranking.place + 2))
    return np.bincount(ranking.group, gains[ranking.order] * discounts)


def _mean(values: Array) -> float:
    return _quotient(values.sum(dtype=np.float64), len(values))


def _quotient(numerator: float | Array, denominator: float | Array) -> float:
    return float(numerator / denominator) if denominator else math.nan
