"""Splits, and the feedback that joins them."""

from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.errors import SlaterankError
from slaterank.features.kinds import KINDS
from slaterank.ingest.feedback_file import read_feedback
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.reports import reports_of


def test_by_time_whole_slates_go_in_order(logs, csv, shop):
    logs.ingest(csv(**shop), **{"split.shares": [4, 1, 1]})
    splits = dict(logs.rows("slate_id", "split"))
    assert [splits[f"s{n}"] for n in range(300)] == ["train"] * 200 + ["valid"] * 50 + ["test"] * 50


@pytest.mark.parametrize(("by", "whole"), [("slate", True), ("row", False)])
def test_a_random_split_follows_its_seed_and_not_the_other_rows(logs, csv, shop, by, whole):
    def splits(columns, seed):
        logs.ingest(csv(**columns), split={"by": by, "seed": seed})
        return set(logs.rows("slate_id", "item_id", "split"))

    first = splits(shop, 0)
    assert Counter(split for *_, split in first)["train"] == pytest.approx(960, abs=70)
    assert (len({(slate, split) for slate, _, split in first}) == 300) == whole
    assert splits({name: cells[400:] for name, cells in shop.items()}, 0) < first
    assert splits(shop, 1) != first


def test_by_the_users_own_column(logs, csv):
    split = {"split": {"by": "column", "column": "fold"}}
    logs.ingest(csv(fold=["Train", "val", "test"]), **split)
    assert logs.rows("split") == ["train", "valid", "test"]
    assert "row 2: '3' is not train, valid or test" in logs.refusal(csv(fold=[3]), **split)


def test_the_stored_types(logs, csv):
    logs.ingest(csv(position=[3]))
    time, text = pa.timestamp("us", "UTC"), pa.string()
    types = [text, text, text, pa.int32(), time, time, text, pa.float64(), pa.float64()]
    assert pq.read_schema(logs.project.impressions).types == types


def test_the_same_logs_give_the_same_bytes_in_any_order_and_pieces(logs, csv, shop, monkeypatch):
    def written(columns):
        logs.ingest(csv(**columns), **{"features.context": {"device": "category"}})
        return {path.name: path.read_bytes() for path in logs.project.stage("ingest").iterdir()}

    whole = written(shop)
    monkeypatch.setattr("slaterank.ingest.reports.PIECE_ROWS", 300)
    assert whole == written({name: cells[::-1] for name, cells in shop.items()})


@pytest.mark.parametrize(("by", "new_split"), [("time", "test"), ("row", "train")])
def test_feedback_adds_clicks_and_slates(logs, csv, shop, monkeypatch, by, new_split):
    monkeypatch.chdir(logs.project.root)
    shop["clicked"] = [0] * 1200
    settings = {"split.by": by, "features.context": {"device": "category"}}
    before = logs.ingest(csv(**shop), **settings).rows("slate_id", "item_id", "split")
    sent = csv(
        slate_id=["s0", "new"],
        user_id=["u0", "newcomer"],
        item_id=[shop["item_id"][0], "a"],
        shown_at=[1_700_000_009, 1_700_900_000],
        clicked=[1, 1],
    )
    for rows in read_feedback(logs.write("sent.csv", sent), logs.params, KINDS):
        FeedbackLog(logs.project).append([*reports_of(rows, logs.params)])
    after = logs.ingest(**settings).rows("slate_id", "item_id", "split", "label_click")
    assert [row[:2] for row in after if row[3]] == [("new", "a"), ("s0", shop["item_id"][0])]
    assert after[0][2] == new_split
    assert by == "time" or [row[:3] for row in after[1:]] == before
    assert "newcomer" in logs.rows("user_id", side="user")
    assert logs.counted("from the feedback log") == 1


def test_feedback_is_read_as_the_logs_are(logs, csv, monkeypatch):
    monkeypatch.chdir(logs.project.root)
    params = logs.configure(**{"data.events": "old.csv", "tasks.click.column": "click"})
    events = logs.write("events.csv", "user_id,item_id,shown_at\nu,b,2024-03-02\n")
    rows = pa.concat_tables(
        read_feedback(logs.write("new.csv", csv(item_id="ab")), params, KINDS, events)
    )
    assert rows.select(["slate_id", "item_id", "position", "label_click"]).to_pydict() == {
        "slate_id": ["u@1709287200000000"] * 3,
        "item_id": ["a", "b", "b"],
        "position": [None] * 3,
        "label_click": [0, 0, 1],
    }
    with pytest.raises(SlaterankError, match=r"new\.csv, column `shown_at`, row 2"):
        next(
            read_feedback(
                logs.write("new.csv", csv(shown_at=["2999-01-01"])), params, KINDS, events
            )
        )
    with pytest.raises(SlaterankError, match="--events"):
        next(read_feedback(logs.write("new.csv", csv(item_id="ab")), params, KINDS))
