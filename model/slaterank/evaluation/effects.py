"""Relative gains with 95% intervals and two-sided p-values, from Student's t."""

import math

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from slaterank.evaluation import numbers


class Effect(msgspec.Struct):
    """A difference of means as a share of the control's. One observation gives no interval."""

    gain: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan

    @property
    def interval(self) -> str:
        if math.isnan(self.low):
            return numbers.MISSING
        return f"{numbers.gain(self.low)} to {numbers.gain(self.high)}"


def paired(treated: ArrayLike, control: ArrayLike, *, lower_is_better: bool = False) -> Effect:
    """Compare observations that belong together, such as two methods' runs with one seed."""
    new, old = np.asarray(treated, float), np.asarray(control, float)
    gains = (old - new if lower_is_better else new - old) / (old.mean() or math.nan)
    if len(gains) < 2:
        return Effect(float(gains.mean()))
    return _t_test(float(gains.mean()), float(gains.var(ddof=1)) / len(gains), len(gains) - 1)


def _t_test(gain: float, variance: float, freedom: float) -> Effect:
    if variance == 0:
        return Effect(gain, gain, gain, p_value=float(gain == 0))
    error = math.sqrt(variance)
    margin = float(stdtrit(freedom, 0.975)) * error
    return Effect(gain, gain - margin, gain + margin, 2 * float(stdtr(freedom, -abs(gain) / error)))
