import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config.schema import Feature, Task
from slaterank.database import connect
from slaterank.evaluation.exposure import measure_exposure
from slaterank.evaluation.scores import score_task

LOGGED = {
    "item_id": ["a", "a", "b", "b", "c"],
    "split": ["train"] * 4 + ["test"],
    "row__weight": [1.0] * 5,
    "label_click": [1.0, 1.0, 0.0, 0.0, 1.0],
    "label_watch": [10.0, 30.0, None, None, 500.0],
}
PREDICTED = {
    "row": range(5),
    "slate_id": ["1", "1", "1", "2", "2"],
    "user_id": ["u", "u", "u", "v", "v"],
    "item_id": ["a", "b", "c", "a", "c"],
    "position": [0, 1, 2, 1, 0],
    "known_user": [True, True, True, False, False],
    "known_item": [True, True, False, True, False],
    "row__weight": [1.0] * 5,
    "score": [0.2, 0.1, 0.6, 0.3, 0.7],
    "label_click": [0.0, 0.0, 1.0, 0.0, 0.0],
    "click_pred": [0.2, 0.1, 0.6, 0.3, 0.7],
    "label_watch": [None, math.nan, 26.0, None, None],
    "watch_pred": [1.0, 1.0, 25.0, 1.0, 1.0],
}


@pytest.fixture
def db():
    with connect() as connection:
        yield connection


@pytest.fixture
def write(tmp_path):
    def to_file(name, columns):
        pq.write_table(pa.table(columns), tmp_path / f"it's {name}")
        return tmp_path / f"it's {name}"

    return to_file


@pytest.fixture
def score(db, write):
    def of(name, predicted=PREDICTED, logged=LOGGED, **task):
        files = write("predicted", predicted), write("logged", logged)
        return score_task(db, *files, name, Task(column=name, **task))

    return of


def test_a_binary_task_has_its_metrics_worked_out_by_hand(score):
    scores = score("click", kind="binary")
    expected = {
        "auc": 3 / 4,
        "gauc": 1,
        "gauc_users": 1,
        "gauc_skipped": 1,
        "logloss": -math.log(0.8 * 0.9 * 0.6 * 0.7 * 0.3) / 5,
        "ndcg": 1,
        "calibration": 1.9,
        "ece": (0.2 + 0.1 + 0.4 + 0.3 + 0.7) / 5,
        "rows": 5,
    }
    assert scores.model == pytest.approx(expected, abs=1e-6)
    assert [segment.rows for segment in scores.segments] == [3, 2, 3, 2]
    assert [segment.model for segment in scores.segments] == pytest.approx(
        [1, math.nan, math.nan, 0], nan_ok=True
    )


def test_the_plain_baseline_is_the_smoothed_mean_of_training_rows_only(score):
    scores = score("click", kind="binary")
    a, b, c = 12 / 22, 10 / 22, 1 / 2
    assert scores.plain["calibration"] == pytest.approx(2 * a + b + 2 * c)
    assert scores.plain["auc"] == 1.5 / 4
    assert scores.lead.value == pytest.approx(1.5 / 4)


def test_the_plain_baseline_of_a_task_that_waits_leaves_out_its_own_held_out_rows(score):
    logged = LOGGED | {"split__watch": ["train", "test", "train", "train", "test"]}
    assert score("watch", logged=logged, kind="regression", given="click").plain["mae"] == 26 - 10


def test_a_conditional_task_is_scored_where_it_was_observed(score):
    scores = score("watch", kind="regression", given="click")
    assert (scores.model["rows"], scores.model["mae"], scores.plain["mae"]) == (1, 1, 6)
    assert "ndcg" not in scores.model
    assert scores.lead.value == 5


def test_a_task_without_test_outcomes_has_no_score(score):
    nothing = PREDICTED | {"label_watch": [math.nan] * 5}
    scores = score("watch", nothing, kind="regression", given="click")
    assert scores.model["rows"] == 0
    assert math.isnan(scores.model["mae"])


@pytest.mark.parametrize(
    ("kind", "values"),
    [("category", ["x", "old", "x", None]), ("categories", [["x", "y"], ["old"], ["x"], []])],
)
def test_exposure_counts_first_places_with_each_items_latest_category(db, write, kind, values):
    items = {"item_id": ["a", "b", "b", "c"], "event_timestamp": [0, 0, 1, 0], "order": values}
    files = write("predicted", PREDICTED), write("items", items)
    exposure = measure_exposure(db, *files, Feature("Order", "order", kind))
    counts = {unit: (of.logged.tolist(), of.model.tolist()) for unit, of in exposure.items()}
    assert counts == {"item": ([0, 1, 1], [0, 0, 2]), "category": ([1, 1], [0, 2])}
    assert exposure["item"].ginis == pytest.approx((1 / 3, 2 / 3))
