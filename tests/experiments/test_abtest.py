import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from slaterank.config import load_params
from slaterank.errors import SlaterankError
from slaterank.evaluation.pages.abtest import VARIANTS, Variant, write_abtest
from slaterank.experiments import simulated_test
from slaterank.folder import Project
from slaterank.ranking.model import SavedModel
from slaterank.simulation import experiment, logs
from slaterank.simulation.experiment import Tally
from slaterank.simulation.world import World

pytestmark = pytest.mark.slow


def test_each_question_compares_its_own_pair_of_arms(tmp_path):
    def tally(scale):
        views = scale * np.array([1.0, 3.0, 5.0, 7.0])
        return Tally(views, 10 * views, views, 10 * views**2, np.array([0, 4]), np.array([2, 2]))

    tallies = dict.fromkeys(VARIANTS, tally(1)) | {Variant("sar_plus", True): tally(1.1)}
    write_abtest(tallies, tmp_path)
    result = json.loads((tmp_path / "abtest.json").read_bytes())
    comparisons = [found for group in result["questions"].values() for found in group]
    won = [found for found in comparisons if found["page_views"]["gain"]]
    assert [(found["treated"], found["control"]) for found in won] == [
        ("sar_plus + re-ranker", "baseline + re-ranker"),
        ("sar_plus + re-ranker", "sar_plus"),
    ]
    gains = [won[0][measure]["gain"] for measure in ("page_views", "stay", "bucket_page_views")]
    assert gains == pytest.approx([0.1, 0.21, 3.3 / 5 - 1])
    baseline = result["arms"]["baseline"]
    assert (baseline["page_views"], baseline["gini_item"], baseline["gini_category"]) == (4, 0.5, 0)
    assert "Simulated data" in (tmp_path / "abtest.html").read_text(encoding="utf-8")


@pytest.fixture
def project(built_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built_project.root, tmp_path / "copy", symlinks=True))
    return Project(tmp_path / "copy")


def changed(project, **data):
    params = load_params(project.params_file)
    return params.model_copy(update={"data": params.data.model_copy(update=data)})


def test_logs_that_are_not_the_simulators_are_refused(project):
    with pytest.raises(SlaterankError, match="runs on the simulator"):
        simulated_test.run(project, changed(project, reader="files"), users=10)
    news = changed(project).data.news.model_copy(update={"seed": 1})
    with pytest.raises(SlaterankError, match=r"`data\.news` has changed"):
        simulated_test.run(project, changed(project, news=news), users=10)
    shutil.rmtree(project.encoded)
    with pytest.raises(SlaterankError, match="run `dvc repro` first"):
        simulated_test.run(project, changed(project), users=10)


def test_feedback_changes_its_own_users_slate_and_nobody_elses(project):
    params = load_params(project.params_file)
    store = simulated_test.Store(project, params, World.create(params.data.news))
    end = logs.instant(10)
    changes = {simulated_test.START: list(store.features.changed_items()), end: []}
    service = simulated_test.Service(
        store, changes, SavedModel.load(project.saved_model), reranked=False
    )
    items = [f"a{number}" for number in range(200)]
    now = datetime.now(UTC)
    own, other = (service.slate(user, items, {}, now) for user in ("u1", "u2"))
    row = {"slate_id": "new", "user_id": "u1", "shown_at": logs.instant(9.5), "clicked": 1}
    service.learn(pa.Table.from_pylist([row | {"item_id": item} for item in items]), end)
    assert service.slate("u1", items, {}, now) != own
    assert service.slate("u2", items, {}, now) == other


@pytest.mark.soak
def test_every_arm_serves_the_seven_days_and_a_rerun_keeps_the_models(project, monkeypatch):
    monkeypatch.setattr(experiment, "ROUNDS_PER_DAY", 1 / 4)
    params = load_params(project.params_file)
    simulated_test.run(project, params, users=20)
    result = json.loads((project.reports / "abtest.json").read_bytes())
    views = {name: arm["expected_page_views"] for name, arm in result["arms"].items()}
    assert (result["users"], len(views)) == (20, 7)
    assert len(set(views.values())) == 7  # the A/A arms too, since feedback reaches the ranker
    assert views["baseline again"] == pytest.approx(views["baseline"], rel=0.03)

    files = {path: path.stat().st_mtime_ns for path in project.stage("abtest").rglob("*")}
    simulated_test._trained(project, params, "sar")
    assert files == {path: path.stat().st_mtime_ns for path in project.stage("abtest").rglob("*")}
