import copy

import pandas as pd
import pytest

from slaterank import SlaterankError
from slaterank.deploy.gate import Comparison, compare, pass_gate
from slaterank.evaluation.metrics import auc
from slaterank.ranking.loading import load_archive
from slaterank.ranking.model import Predicted


@pytest.fixture(scope="module")
def model(built_project):
    return load_archive(built_project.archive)


def test_the_gate_measures_what_evaluate_does(built_project, model):
    tested = pd.read_parquet(built_project.reports / "predictions.parquet")
    comparison = compare(built_project, model, model)
    expected = auc(tested.click.to_numpy(), tested.click_pred.to_numpy())
    assert comparison.new == comparison.live == pytest.approx(expected, abs=1e-5)
    assert comparison.slates == tested.slate_id.nunique()
    assert not comparison.clearly_worse(0)


def test_a_reversed_model_is_refused_and_its_original_passes(built_project, model):
    reversed_model = copy.copy(model)
    reversed_model.predict = lambda *inputs: Predicted(*(-x for x in model.predict(*inputs)))
    with pytest.raises(SlaterankError, match=r"clearly worse \(click AUC .*--force"):
        pass_gate(built_project, model, reversed_model, 0.005)
    assert "passes" in pass_gate(built_project, reversed_model, model, 0.005)


@pytest.mark.parametrize(
    ("metric", "live", "new", "best_gain", "refused"),
    [
        ("AUC", 0.8, 0.7, -0.05, True),
        ("AUC", 0.8, 0.7, 0.01, False),  # it may be noise
        ("AUC", 0.8, 0.799, -0.0005, False),  # it is certain, and within the tolerance
        ("MAE", 10, 12, -1, True),
        ("MAE", 10, 8, 3, False),
    ],
)
def test_clearly_worse_is_both_large_and_certain(metric, live, new, best_gain, refused):
    assert Comparison("task", metric, 100, live, new, best_gain).clearly_worse(0.005) is refused
