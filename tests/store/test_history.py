"""The queries behind the views of history, and the stored history of one user."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config.schema import Schema
from slaterank.features.history import HistoryRules
from slaterank.features.windows import Events
from slaterank.store.queries import Queries
from slaterank.store.snapshot import Snapshot

ITEMS = "(SELECT 'a' AS item_id, to_timestamp(0) AS event_timestamp, ['first', 'x'] AS tags)"
TASKS = {"click": {"column": "c", "kind": "binary"}, "watch": {"column": "w", "kind": "regression"}}


@pytest.fixture(scope="module")
def history(logs, plain):
    """The rows of a view. Those of users come with their lists."""
    db = duckdb.connect()

    def run(rows, side="user", recent=3, hide=False):
        limits = {"recent_items": recent, "snapshot_minutes": 60}
        schema = Schema(features={"item": {"tags": "categories"}, "history": limits}, tasks=TASKS)
        rules, queries = HistoryRules(schema), Queries(schema)
        db.register("events", events := logs.history(db, schema, rows, hide))
        query = queries.users("events") if side == "user" else queries.items("events", ITEMS)
        found = db.sql(query).order("1, 2").to_arrow_table()
        if side == "item":
            return plain(found)
        times = found["event_timestamp"].cast("int64").to_numpy()
        lists = map(rules.features, Events(events, rules).histories(found, times))
        return [plain(own | row) for row, own in zip(found.to_pylist(), lists, strict=True)]

    return run


def test_each_outcome_counts_from_its_own_time(logs, history):
    rows = logs.slate("1", "u", 0, {"a": 10.0}, known=1440)
    rows += logs.slate("1", "u", 0, {"a": None, "b": 5.0})[1:]
    rows += logs.slate("2", "u", 9, {"c": None, "a": 20.0})
    names = ["user_impressions", "user_click_rate", "user_watch_count", "user_watch_rate"]
    found = history(rows, recent=4)
    assert [row["event_timestamp"] for row in found] == [
        logs.at(minute).replace(microsecond=1) for minute in (0, 9, 1440)
    ]
    assert [[row[name] for name in [*names, "recent_items", "recent_watch"]] for row in found] == [
        [2, 0.5, 1, 5.0, ["a", "b"], ["nan", 5.0]],
        [4, 0.5, 2, 12.5, ["a", "b", "c", "a"], ["nan", 5.0, "nan", 20.0]],
        [4, 0.75, 3, np.float32(35 / 3), ["a", "b", "c", "a"], [10.0, 5.0, "nan", 20.0]],
    ]


def test_the_rows_of_an_item_and_its_group_are_stamped_at_the_end_of_their_period(logs, history):
    rows = logs.slate("1", "u", 0, {"a": None}) + logs.slate("2", "v", 59, {"a": 4.0})
    rows += logs.slate("3", "v", 60, {"a": 8.0})
    names = "item_id", "event_timestamp", "item_impressions", "item_watch_rate"
    faded = "counters__shown_1h", "counters__outcomes_1h"
    assert [[row[name] for name in names + faded] for row in history(rows, "item")] == [
        [key, *values]
        for key in ("a", "~group:tags=first")
        for values in ((logs.at(60), 2, 4.0, 2, 1), (logs.at(120), 3, 6.0, 2, 1.5))
    ]


def test_held_out_rows_give_their_ids_and_not_their_outcomes(logs, history):
    rows = logs.slate("1", "u", 0, {"a": 9.0}, split="test") + logs.slate("2", "u", 0, {"b": None})
    [user] = history(rows, hide=True)
    assert (user["user_impressions"], user["user_click_count"]) == (2, 1)
    assert (user["recent_items"], user["recent_click"]) == (["a", "b"], ["nan", 0.0])
    assert history(rows, "item", hide=True)[0]["item_click_rate"] is None


def test_rates_do_not_depend_on_the_order_of_summation(logs, history):
    for order in ((1e17, 3.0, -1e17), (1e17, -1e17, 3.0)):
        [user] = history(logs.slate("1", "u", 0, dict(zip("abc", order, strict=True))))
        assert user["user_watch_rate"] == 1.0


@settings(derandomize=True, deadline=None, max_examples=10)
@given(seed=st.integers(0, 999), recent=st.integers(0, 12))
def test_users_history_is_that_of_all_earlier_rows(logs, history, seed, recent):
    rows = logs.random_slates(seed, count=20)
    rows.sort(key=lambda r: (r["shown_at"], r["position"], r["item_id"], r["slate_id"]))
    for user in history(rows, recent=recent):
        now = user["event_timestamp"]
        past = [row for row in rows if row["user_id"] == user["user_id"] and row["shown_at"] < now]
        clicks = [row["label_click"] * (row["known_at"] < now) for row in past]
        start = max(len(past) - recent, 0)
        assert user["user_impressions"] == len(past)
        assert user["user_click_rate"] == np.float32(np.mean(clicks))
        assert user["recent_items"] == [row["item_id"] for row in past[start:]]
        assert user["recent_click"] == clicks[start:]


def test_a_logged_impression_is_found_whatever_piece_it_was_written_in(logs, monkeypatch):
    monkeypatch.setattr("slaterank.ingest.reports.PIECE_ROWS", 3)
    keys = [(f"user {n}", f"slate {n}", f"item {n}") for n in range(10)]
    project = logs.project([row for u, s, i in keys for row in logs.slate(s, u, 0, {i: None})])
    users = pq.read_table(project.history)["user_id"].to_pylist()
    assert users == sorted(users)
    found = Snapshot(project.root).logged.find(keys)
    assert [found[key].item for key in keys] == [item for *_, item in keys]
