import copy
import shutil

import numpy as np
import pandas as pd
import pytest

from slaterank import SlaterankError
from slaterank.config import load_params
from slaterank.evaluation.intervals import accuracy
from slaterank.folder import Project
from slaterank.metrics import auc, mae
from slaterank.pipeline import dataset
from slaterank.ranking.loading import load_archive
from slaterank.serving.gate import Comparison, WorseModelError, pass_gate
from slaterank.serving.held_out import HeldOut

pytestmark = pytest.mark.slow

TOLERANCE = 0.005


@pytest.fixture(scope="module")
def model(built_project):
    return load_archive(built_project.archive, twin=True)


@pytest.fixture
def project(built_project, tmp_path):
    return Project(shutil.copytree(built_project.root, tmp_path / "copy", symlinks=True))


def altered(model, scores=1, predictions=(1, 1), **tasks):
    """The model with its outputs multiplied, and with other settings of its tasks."""

    def predict(*inputs):
        found = model.predict(*inputs)
        return found._replace(
            scores=found.scores * scores, predictions=found.predictions * predictions
        )

    other = copy.copy(model)
    changed = {n: t.model_copy(update=tasks.get(n)) for n, t in model.schema.tasks.items()}
    other.predict, other.schema = predict, model.schema.model_copy(update={"tasks": changed})
    return other


def test_the_gate_measures_what_evaluate_does(built_project, model):
    tested = pd.read_parquet(built_project.reports / "predictions.parquet")
    click = auc(tested.click.to_numpy(), tested.click_pred.to_numpy())
    watch = mae(*tested.dropna()[["watch", "watch_pred"]].to_numpy().T)
    verdict = pass_gate(built_project, model, model, 0)
    assert f"passes on {tested.slate_id.nunique()} held-out slates" in verdict
    assert f"click AUC {click:.4f} against the live {click:.4f}" in verdict
    assert float(verdict.partition("watch MAE ")[2].split()[0]) == pytest.approx(watch, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"predictions": (-1, 1)}, "click AUC"),
        ({"predictions": (1, 1e4)}, "watch MAE"),
        ({"scores": 0}, "the score's concordance 0.5000"),
        ({"scores": 0, "click": {"score_weight": 0}, "watch": {"score_weight": 0}}, "the score's"),
        ({"predictions": (1, np.nan)}, "some of its predictions are not finite"),
        ({"scores": np.inf}, "some of its predictions are not finite"),
    ],
)
def test_a_model_that_is_worse_in_any_one_way_is_refused(built_project, model, change, reason):
    worse = altered(model, **change)
    with pytest.raises(WorseModelError, match=rf"clearly worse \({reason}[^;]*\); `--force`"):
        pass_gate(built_project, model, worse, TOLERANCE)
    assert "passes" in pass_gate(built_project, worse, model, TOLERANCE)


def test_a_flipped_sign_is_refused_though_the_model_does_what_it_was_told(built_project, model):
    weights = {name: {"score_weight": -weight} for name, weight in model.score_weights.items()}
    with pytest.raises(WorseModelError, match=r"worse \(by the live model's score weights it"):
        pass_gate(built_project, model, altered(model, scores=-1, **weights), TOLERANCE)


def test_the_score_is_judged_by_the_new_models_weights(built_project, model):
    weights = {"click": {"score_weight": -1}, "watch": {"score_weight": 0}}
    with pytest.raises(WorseModelError, match="the score's concordance"):
        pass_gate(built_project, altered(model, scores=-1), altered(model, **weights), TOLERANCE)


def test_an_absurd_outcome_among_the_test_rows_hides_nothing(project, model):
    [part] = project.joined_impressions.iterdir()
    rows = pd.read_parquet(part)
    rows.loc[rows.query("split == 'test' and label_watch > 0").index[0], "label_watch"] = 1.8e12
    rows.to_parquet(part)
    with pytest.raises(WorseModelError, match="watch MAE"):
        pass_gate(project, model, altered(model, predictions=(1, 1e4)), TOLERANCE)


def cannot_judge(project, model, words):
    with pytest.raises(SlaterankError, match=words) as raised:
        pass_gate(project, model, model, TOLERANCE)
    return not isinstance(raised.value, WorseModelError)


def test_a_dataset_that_is_missing_or_half_written_judges_nothing(project, model):
    shutil.rmtree(project.encoded)
    project.encoded.touch()  # the stage fails at its last step
    with pytest.raises(FileExistsError):
        dataset.run(project, load_params(project.params_file))
    assert cannot_judge(project, model, "missing or half written")
    (project.stage("dataset") / "schema.json").write_text('{"features": {')
    assert cannot_judge(project, model, "missing or half written")
    shutil.rmtree(project.root / "artifacts")
    assert cannot_judge(project, model, "missing or half written")


def test_a_task_that_has_changed_its_meaning_is_not_compared(built_project, model):
    other = altered(model, watch={"given": None})
    assert "watch" not in pass_gate(built_project, other, model, TOLERANCE)
    assert cannot_judge(built_project, other, "no outcomes for the new model's task `watch`")


USERS = np.arange(1000)


@pytest.mark.parametrize(
    ("added", "refused"),
    [
        (np.full(1000, 1.0), True),
        (np.full(1000, -1.0), False),
        (np.full(1000, 0.05), False),  # it is certain, and within the tolerance
        (np.where(USERS % 2, 10.3, -10), False),  # it may be noise
        (np.where(USERS, 0, 247_607_000), True),  # one user takes the MAE to 247,628
    ],
)
def test_clearly_worse_is_both_large_and_certain(added, refused):
    live = np.full(1000, 21.0)
    found = accuracy(False, np.zeros(1000), live + added, live, USERS)
    assert Comparison("watch", found).clearly_worse(TOLERANCE) is refused


def test_a_task_that_waits_is_judged_on_its_own_test_rows(make_project, model):
    project = make_project("dataset", **{"tasks.watch.within": "2d"})
    assert "passes" in pass_gate(project, model, model, TOLERANCE)
    with pytest.raises(WorseModelError, match=r"clearly worse \(watch MAE"):
        pass_gate(project, model, altered(model, predictions=(1, 1e4)), TOLERANCE)


@pytest.mark.parametrize(
    ("predictions", "reason"),
    [
        ((2, 1), "moved its mean click"),
        ((1, np.nan), "not finite"),
        ((1, [[3], [-1]]), "changed its"),
    ],
)
def test_a_shipped_model_may_not_stray_from_its_twin(built_project, model, predictions, reason):
    shipped = load_archive(built_project.archive)
    assert "passes" in pass_gate(built_project, model, model, TOLERANCE, shipped)
    factors = np.stack([np.resize(each, 10) for each in predictions], 1)
    with pytest.raises(WorseModelError, match=reason):
        pass_gate(built_project, model, model, TOLERANCE, altered(shipped, predictions=factors))


def test_twins_are_compared_only_on_rows_that_neither_has_seen(built_project, model):
    shown = pd.read_parquet(built_project.impressions)
    times = {
        split: rows.shown_at.map(pd.Timestamp.timestamp) for split, rows in shown.groupby("split")
    }
    assert model.seen["click"] == pytest.approx(times["valid"].max(), abs=0.1)
    later = copy.copy(model)
    later.seen = dict.fromkeys(model.tasks, times["test"].median())
    judged = np.isfinite(HeldOut.load(built_project, later.seen).outcomes("click")).sum()
    assert judged == (times["test"] > times["test"].median()).sum()
    later.seen = dict.fromkeys(model.tasks, times["test"].max() + 1)
    with pytest.raises(SlaterankError, match="has learnt from all that is now held out"):
        pass_gate(built_project, later, model, TOLERANCE)
