"""95% intervals for metrics of held-out rows, with no resampling.

An estimate carries each user's influence: to first order, what that user's rows add to its error.
Users are independent where their rows are not, so the variance is the sum of the squares.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from slaterank.evaluation import numbers
from slaterank.metrics import Array

CHANCE = 0.5
ENOUGH_USERS = 30  # with fewer, an interval is too rough to call anything fine


class Interval(NamedTuple):
    """Without bounds where the data give none. An undefined value is NaN."""

    value: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high - self.low)

    @property
    def span(self) -> str:
        bounds = f"{numbers.fixed(self.low)} to {numbers.fixed(self.high)}"
        return bounds if self.bounded else numbers.MISSING


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Array  # [users]
    support: int  # the users that it rests on: for an AUC, those with the rarer outcome

    def __sub__(self, other: Estimate) -> Estimate:
        """The paired difference of two estimates on the same users."""
        support = min(self.support, other.support)
        return Estimate(self.value - other.value, self.influence - other.influence, support)

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence) * self.support / max(self.support - 1, 1)

    def interval(self, least: int = ENOUGH_USERS) -> Interval:
        """Student's t, on fewer degrees of freedom where a few users hold most of the variance."""
        if self.support < least or not math.isfinite(self.value):
            return Interval(self.value)
        squares = self.influence**2
        if not squares.any():
            return Interval(self.value, self.value, self.value)
        freedom = min(self.support - 1, 2 / np.square(squares / squares.sum()).sum())
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(self.variance)
        return Interval(self.value, self.value - margin, self.value + margin)


def number_users(users: Array, slates: Array) -> Array:
    """Each row's user as 0, 1, 2, ... Where there are only a few, slates stand in for them."""
    names, numbers = np.unique(users, return_inverse=True)
    return numbers if len(names) >= ENOUGH_USERS else np.unique(slates, return_inverse=True)[1]


def concordance(outcomes: Array, scores: Array, users: Array) -> Estimate:
    """The share of pairs of rows that the scores put in order, weighted by their outcomes' gap.

    For outcomes of 0 and 1 that is the AUC, and its influence is DeLong's.
    """
    gained, possible = _leads(outcomes, scores), _leads(outcomes, outcomes)
    if not len(outcomes) or outcomes.min() == outcomes.max():
        return _undefined(users)
    share = float(gained.sum() / possible.sum())
    influence = np.bincount(users, gained - share * possible) / possible.sum()
    above = outcomes > outcomes.mean()
    return Estimate((1 + share) / 2, influence, min(_count(users[above]), _count(users[~above])))


def mean_error(outcomes: Array, predictions: Array, users: Array) -> Estimate:
    errors = np.abs(outcomes.astype(np.float64) - predictions)
    return ratio(errors, np.ones(len(errors)), users)


def ratio(above: Array, below: Array, users: Array) -> Estimate:
    """The quotient of two totals."""
    if not (total := below.sum(dtype=np.float64)):
        return _undefined(users)
    value = float(above.sum(dtype=np.float64) / total)
    influence = np.bincount(users, above - value * below) / total
    return Estimate(value, influence, _count(users[below != 0]))


def calibration_ratio(outcomes: Array, predictions: Array, users: Array) -> Interval:
    """The predicted total over the observed one. Its error is skewed, so the scale is the log."""
    found = ratio(predictions, outcomes, users)
    if not found.value > 0:
        return Interval(found.value)
    _, low, high = Estimate(0, found.influence / found.value, found.support).interval()
    return Interval(found.value, found.value * math.exp(low), found.value * math.exp(high))


class Accuracy(NamedTuple):
    """A task's metric for some predictions and for their rival's, on the same rows."""

    metric: str  # "AUC" or "MAE"
    own: Estimate
    rival: Estimate

    @property
    def lead(self) -> Estimate:
        """Positive when better than the rival, for MAE as well."""
        return self.rival - self.own if self.metric == "MAE" else self.own - self.rival


def accuracy(binary: bool, outcomes: Array, own: Array, rival: Array, users: Array) -> Accuracy:
    name, metric = ("AUC", concordance) if binary else ("MAE", mean_error)
    return Accuracy(name, metric(outcomes, own, users), metric(outcomes, rival, users))


def _leads(outcomes: Array, scores: Array) -> Array:
    """For each row, the sum over all others of the gap in outcome, signed by the gap in score."""
    _, level = np.unique(scores, return_inverse=True)

    def below_less_above(totals: Array) -> Array:
        signed: Array = 2 * totals.cumsum(dtype=np.float64) - totals - totals.sum()
        return signed[level]

    rows, sums = np.bincount(level), np.bincount(level, outcomes)
    leads: Array = outcomes * below_less_above(rows) - below_less_above(sums)
    return leads


def _count(users: Array) -> int:
    return int(np.count_nonzero(np.bincount(users)))


def _undefined(users: Array) -> Estimate:
    return Estimate(math.nan, np.zeros(len(np.bincount(users))), 0)
