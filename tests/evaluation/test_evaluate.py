import json
import re
import shutil

import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score

from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.pipeline import evaluate

pytestmark = pytest.mark.slow


def test_the_predictions_are_the_test_rows_with_their_outcomes(built_project):
    predicted = pd.read_parquet(built_project.reports / "predictions.parquet")
    ids = ["slate_id", "user_id", "item_id"]
    assert list(predicted) == [*ids, "click", "click_pred", "watch", "watch_pred"]
    logged = pd.read_parquet(built_project.impressions).query("split == 'test'")
    both = predicted.merge(logged, on=ids, validate="one_to_one")
    assert len(both) == len(logged) == len(predicted)
    assert both.click.tolist() == both.label_click.tolist()
    assert both.watch.tolist() == pytest.approx(both.label_watch.tolist(), nan_ok=True)


def test_the_metrics_follow_from_the_predictions(built_project):
    rows = pd.read_parquet(built_project.reports / "predictions.parquet")
    clicked = rows.dropna()
    test = json.loads((built_project.reports / "metrics.json").read_bytes())["test"]
    assert [test["click"]["auc"], test["click"]["logloss"], test["watch"]["mae"]] == pytest.approx(
        [
            roc_auc_score(rows.click, rows.click_pred),
            log_loss(rows.click, rows.click_pred),
            mean_absolute_error(clicked.watch, clicked.watch_pred),
        ],
        rel=1e-5,
    )
    points = pd.read_json(built_project.reports / "calibration.json")
    assert points.observed @ points.rows == pytest.approx(rows.click.sum(), abs=0.01)


def test_a_second_run_writes_the_same_bytes(built_project, tmp_path):
    copy = Project(shutil.copytree(built_project.root, tmp_path / "copy", symlinks=True))
    shutil.rmtree(copy.reports)
    evaluate.run(copy, load_params(copy.params_file))
    written = {path.name: path.read_bytes() for path in copy.reports.iterdir()}
    assert len(written) == 4
    assert written == {name: (built_project.reports / name).read_bytes() for name in written}


def test_a_report_on_a_few_clicks_in_slates_of_one_says_that_it_cannot_tell(make_project, tmp_path):
    rows = pd.RangeIndex(5000)
    logs = {"slate_id": rows, "user_id": rows % 997, "item_id": rows % 20}
    logs |= {"shown_at": 1_700_000_000 + 60 * rows, "clicked": (rows % 80 == 0).astype(int)}
    pd.DataFrame(logs).to_csv(tmp_path / "logs.csv", index=False)
    data, tasks = (
        {"impressions": str(tmp_path / "logs.csv")},
        {"click": {"column": "clicked", "kind": "binary"}},
    )
    project = make_project(until="evaluate", data=data, features={}, tasks=tasks)
    test = json.loads((project.reports / "metrics.json").read_bytes())["test"]
    assert test["click"]["ndcg"] is None
    page = (project.reports / "report.html").read_text(encoding="utf-8")
    assert set(re.findall(r'class="badge \w+">([^<]+)', page.partition("Accuracy")[0])) == {
        "cannot tell"
    }
    assert "Every slate holds one item" in page
    assert not re.search("learnt from slates|click NDCG|Slate sensitivity", page)


def test_a_project_with_one_regression_task_and_no_features_gets_a_report(make_project):
    tasks = {"score": {"column": "clicked", "kind": "regression"}}
    settings = {"features": {}, "split.by": "row", "model.method": "pfd", "model.epochs": 1}
    project = make_project(until="evaluate", tasks=tasks, **settings)
    test = json.loads((project.reports / "metrics.json").read_bytes())["test"]
    assert set(test["score"]) == {"mae", "ndcg", "calibration", "ece", "rows"}
    page = (project.reports / "report.html").read_text(encoding="utf-8")
    assert "score MAE" in page
    assert "Slate sensitivity" not in page
