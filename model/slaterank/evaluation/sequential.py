"""Effects on users, with intervals that hold however often they are looked at.

These are the asymptotic confidence sequences of Waudby-Smith et al. (2024). Their clock is the
number of slates, since evidence grows both with new users and with what old ones go on to do.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from slaterank.evaluation.effects import Effect
from slaterank.metrics import Array

ALPHA = 0.05
FEWEST_USERS, FEWEST_CASES = 100, 20  # in each arm; a case is a user with an outcome
HALF_WAY_SLATES = 2000  # the intervals are tightest at about ten times as many


class Group(NamedTuple):
    totals: Array  # [users]
    earlier: Array  # [users]: the same from before the experiment


class Level(NamedTuple):
    """With no `slates`, it is for one look that was planned ahead."""

    alpha: float = ALPHA
    slates: int | None = None

    @property
    def errors(self) -> float:
        """How many standard errors an interval reaches."""
        if self.slates is None:
            return float(-ndtri(self.alpha / 2))
        clock = max(self.slates, 1) / HALF_WAY_SLATES
        return math.sqrt((1 + 1 / clock) * math.log((1 + clock) / self.alpha**2))


def alpha_of(period: int) -> float:
    """Periods count from 0. However many there are, their shares add up to `ALPHA`."""
    return ALPHA / ((period + 1) * (period + 2))


def between(treated: Group, control: Group, level: Level) -> Effect:
    """The gain of one group of users over another, less what their earlier totals explain (CUPED).

    Each group counts with at least the variance of both, or a small one would seem sure until its
    first heavy user came.
    """
    totals, earlier = (
        np.concatenate(pair).astype(float) for pair in zip(treated, control, strict=True)
    )
    if not (len(treated.totals) and control.totals.sum()):
        return Effect(math.nan)
    earlier -= earlier.mean()
    adjusted = totals - earlier * (earlier @ totals / (earlier @ earlier or 1))
    ours, theirs = np.split(adjusted, [len(treated.totals)])
    ratio, both = ours.mean() / theirs.mean(), adjusted.var()
    spreads = [max(each.var(), both) / len(each) for each in (ours, theirs)]
    error = math.sqrt(spreads[0] + max(ratio**2, 1) * spreads[1])
    is_enough = min(len(ours), len(theirs)) >= FEWEST_USERS and _cases(
        treated.totals, control.totals
    )
    return _effect(ours.mean() - theirs.mean(), error, theirs.mean(), level, is_enough)


def within(treated: Array, control: Array, level: Level) -> Effect:
    """The same where each user has met both, as in an interleaved slate."""
    if not control.sum():
        return Effect(math.nan)
    leads = treated - control
    is_enough = len(leads) >= FEWEST_USERS and _cases(treated, control)
    return _effect(
        leads.mean(), leads.std() / math.sqrt(len(leads)), control.mean(), level, is_enough
    )


def is_split_as_asked(treated: int, users: int, share: float, slates: int) -> bool:
    error = math.sqrt(users * share * (1 - share))
    return abs(treated - users * share) <= 1 + error * Level(0.001, slates).errors


def _cases(*groups: Array) -> bool:
    """An arm in which nobody does anything is evidence too."""
    share = sum(map(np.count_nonzero, groups)) / sum(map(len, groups))
    return bool(share * min(map(len, groups)) >= FEWEST_CASES)


def _effect(lead: float, error: float, base: float, level: Level, is_enough: bool) -> Effect:
    gain, error = float(lead / abs(base)), float(error / abs(base))
    if level.slates is not None and not is_enough:
        return Effect(gain)
    chance = 2 * float(ndtr(-abs(gain) / error)) if error else float(gain == 0)
    once = chance if level.slates is None else math.nan
    return Effect(gain, gain - level.errors * error, gain + level.errors * error, once)
