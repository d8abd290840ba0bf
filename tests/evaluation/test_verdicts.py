import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config.schema import Task
from slaterank.database import connect
from slaterank.evaluation import verdicts
from slaterank.evaluation.intervals import Interval
from slaterank.evaluation.records import Sensitivity
from slaterank.evaluation.scores import score_task

ROWS = np.arange(4000)
CLICKS = (ROWS % 4 == 0).astype(float)
NOISE = np.random.default_rng(3).random(len(ROWS))


@pytest.fixture
def score(tmp_path):
    def of(labels, predictions, plain=NOISE[::-1], kind="binary"):
        """Each row has an item of its own, and `plain` is that item's one training outcome."""
        rows = {"item_id": ROWS, "user_id": ROWS // 8, "slate_id": ROWS // 4, "label_y": labels}
        rows |= {"row": ROWS, "row__weight": np.ones(len(ROWS))}
        known = {"known_user": ROWS >= 0, "known_item": ROWS >= 0, "y_pred": predictions}
        trained = {"split": ["train"] * len(ROWS), "label_y": plain}
        for name, table in (("predicted", rows | known), ("logged", rows | trained)):
            pq.write_table(pa.table(table), tmp_path / name)
        with connect() as db:
            task = Task(column="y", kind=kind)
            return score_task(db, tmp_path / "predicted", tmp_path / "logged", "y", task)

    return of


@pytest.mark.parametrize(
    ("model", "plain", "tone", "words"),
    [
        (NOISE + CLICKS / 2, NOISE[::-1], "good", "beats"),
        (NOISE + CLICKS / 9, NOISE + CLICKS / 2, "bad", "worse than the plain"),
        (NOISE - CLICKS / 9, NOISE - CLICKS / 2, "bad", "worse than chance"),
        (NOISE, NOISE - CLICKS / 2, "unsure", "may be chance"),
        (NOISE + CLICKS / 4, NOISE[::-1] + CLICKS / 4, "unsure", "may be no better"),
    ],
)
def test_an_auc_is_fine_only_if_surely_above_plain_and_chance(score, model, plain, tone, words):
    found = verdicts.accuracy("y", score(CLICKS, model, plain))
    assert (found.tone, words in found.text) == (tone, True)


def test_nothing_is_fine_on_seven_clicks(score):
    labels = (ROWS % 600 == 0).astype(float)
    scores = score(labels, labels)
    assert (labels.sum(), scores.model["auc"], scores.model["calibration"]) == (7, 1, 1)
    assert verdicts.accuracy("y", scores).tone == "unsure"
    assert verdicts.calibration("y", scores.ratio).tone == "unsure"


@pytest.mark.parametrize(("error", "tone"), [(0.1, "good"), (2, "bad")])
def test_a_smaller_error_is_better(score, error, tone):
    assert verdicts.accuracy("y", score(NOISE, NOISE + error, kind="regression")).tone == tone


def test_a_signed_outcome_has_no_calibration_ratio(score):
    assert score(NOISE - 0.1, NOISE, kind="regression").ratio is None


@pytest.mark.parametrize(
    ("ratio", "tone"),
    [
        (Interval(1, 0.95, 1.05), "good"),
        (Interval(1, 0.8, 1.25), "unsure"),
        (Interval(1.2, 1.05, 1.4), "unsure"),
        (Interval(1.2, 1.15, 1.25), "watch"),
        (Interval(0.5, 0.4, 0.6), "watch"),
    ],
)
def test_calibration_is_judged_by_its_whole_interval(ratio, tone):
    assert verdicts.calibration("y", ratio).tone == tone


@pytest.mark.parametrize(
    ("lead", "tone"),
    [
        (Interval(0.03, 0.02, 0.04), "good"),
        (Interval(0.03, -0.01, 0.07), "unsure"),
        (Interval(0.03), "unsure"),
        (Interval(0, 0, 0), "watch"),
    ],
)
def test_the_slate_path_is_judged_by_its_whole_interval(lead, tone):
    sensitivity = Sensitivity(0.7, 0.7 + lead.value, 0.7, 0.01, lead)
    assert verdicts.slate_path(sensitivity).tone == tone
