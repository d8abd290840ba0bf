import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config.schema import Schema
from slaterank.database import connect
from slaterank.evaluation.drift import measure_drift, stability_index
from slaterank.folder import Project
from slaterank.ingest.checks.records import DataSummary, SplitSummary

ROWS = 5000
TIMES = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in range(ROWS)]
LATEST = np.arange(ROWS) >= 0.9 * ROWS - 1


def shifts(folder, kind, values, times=TIMES, users=None, clicks=None):
    project = Project(folder)
    rows = {"slate_id": list(map(str, range(ROWS))), "shown_at": times, "latest": values}
    rows["user_id"] = np.arange(ROWS) if users is None else users
    rows["label_click"] = np.where(LATEST, 1.0, np.arange(ROWS) % 2) if clicks is None else clicks
    for pieces in (project.joined_slates, project.joined_impressions):
        pieces.mkdir(parents=True)
        pq.write_table(pa.table(rows), pieces / "part-00000.parquet")
    schema = Schema.model_validate(
        {
            "features": {"user": {"Latest": kind}},
            "tasks": {"click": {"column": "clicked", "kind": "binary"}},
        }
    )
    train = SplitSummary(4000, 4000, times[0], times[3999], {})
    summary = DataSummary(ROWS, ROWS, 1, 1, 1, {"train": train}, [])
    with connect() as db:
        return {shift.name: shift for shift in measure_drift(db, project, schema, summary).shifts}


def test_the_stability_index_of_large_samples_is_the_textbook_one():
    bins = np.repeat([0, 1, 0, 1], [100_000, 100_000, 40_000, 160_000])
    rows = np.arange(len(bins))
    expected = 0.3 * math.log(0.5 / 0.2) + 0.3 * math.log(0.8 / 0.5)
    index = stability_index(bins, rows >= 200_000, rows)
    assert index.value == pytest.approx(expected, rel=1e-4)


def test_an_outcome_that_moved_is_shown_with_both_means(tmp_path):
    click = shifts(tmp_path, "number", np.zeros(ROWS))["click"]
    assert (click.role, click.before, click.after, click.size) == ("outcome", "0.5", "1", "large")


RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROWS)


@pytest.mark.parametrize(
    ("kind", "values", "size"),
    [
        ("number", NOISE, "small"),
        ("number", np.zeros(ROWS), "small"),
        ("number", NOISE + LATEST, "large"),
        ("number", NOISE * (1 + 2 * LATEST), "large"),
        ("number", pa.array(NOISE, mask=LATEST), "large"),
        ("category", RNG.integers(300, size=ROWS).astype(str), "small"),
        ("category", pa.array(["a"] * ROWS, mask=LATEST), "large"),
        ("categories", [["a", "b"] if latest else ["a"] for latest in LATEST], "large"),
    ],
)
def test_a_change_of_distribution_is_told_from_chance(tmp_path, kind, values, size):
    assert shifts(tmp_path, kind, values)["Latest"].size == size


def test_what_a_few_users_bring_cannot_be_told_from_chance(tmp_path):
    users = np.arange(ROWS) // 50
    assert shifts(tmp_path, "number", NOISE[users], users=users)["Latest"].size == "unsure"


def test_an_outcome_of_seven_clicks_is_not_called_steady(tmp_path):
    clicks = (np.arange(ROWS) % 70 == 0).astype(float)
    assert shifts(tmp_path, "number", NOISE, clicks=clicks)["click"].size == "unsure"


def test_the_value_that_moved_most_is_named(tmp_path):
    values = np.where(LATEST, "new", np.tile(["a", "b"], ROWS // 2))
    shift = shifts(tmp_path, "category", values)["Latest"]
    assert (shift.statistic, shift.before, shift.after) == ("share of “new”", "0.0%", "100.0%")


def test_the_hour_of_day_does_not_seem_to_drift(tmp_path):
    times = [TIMES[0] + timedelta(minutes=n) for n in range(ROWS)]
    hours = [str(time.hour) for time in times]
    assert shifts(tmp_path, "category", hours, times)["Latest"].size == "small"


def test_logs_of_one_instant_have_no_drift(tmp_path):
    assert shifts(tmp_path, "number", NOISE, times=TIMES[:1] * ROWS) == {}
