import math

import numpy as np
import pytest
from scipy import stats

from slaterank.evaluation.effects import paired

TREATED, CONTROL = np.array([4.4, 5.1, 6.9, 4.2]), np.array([4.0, 5.0, 6.0, 5.0])


@pytest.mark.parametrize(
    ("effect", "reference"),
    [
        (paired(TREATED, CONTROL), stats.ttest_rel(TREATED, CONTROL)),
        (paired(TREATED, CONTROL, lower_is_better=True), stats.ttest_rel(CONTROL, TREATED)),
    ],
)
def test_effects_are_scipys_t_tests_over_the_controls_mean(effect, reference):
    low, high = np.array(reference.confidence_interval()) / 5
    assert (effect.low, effect.gain, effect.high) == pytest.approx((low, (low + high) / 2, high))
    assert effect.p_value == pytest.approx(reference.pvalue)


def test_one_seed_gives_a_gain_and_no_interval():
    effect = paired([0.81], [0.8])
    assert effect.gain == pytest.approx(0.0125)
    assert math.isnan(effect.p_value)
    assert effect.interval == "–"


def test_identical_runs_do_not_differ():
    effect = paired(CONTROL, CONTROL)
    assert (effect.interval, effect.p_value) == ("+0.00% to +0.00%", 1)
