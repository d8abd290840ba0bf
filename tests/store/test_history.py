import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config.schema import Schema
from slaterank.features.history import HistoryQueries

ITEMS = "(SELECT 'a' AS item_id, to_timestamp(0) AS event_timestamp, ['first', 'x'] AS tags)"


@pytest.fixture(scope="module")
def history(logs, plain):
    """Runs a query of `HistoryQueries` on rows."""
    db = duckdb.connect()

    def run(rows, side="user", recent=3, hide=False, latest=False):
        schema = Schema(
            features={"item": {"tags": "categories"}, "history": {"recent_items": recent}},
            tasks={
                "click": {"column": "c", "kind": "binary"},
                "watch": {"column": "w", "kind": "regression"},
            },
        )
        queries = HistoryQueries(of=schema, training_outcomes_only=hide)
        db.register("shown", logs.table(rows))
        user, item = queries.users("shown", ITEMS, latest=latest), queries.items("shown")
        return plain(db.sql(user if side == "user" else item).order("1, 2").to_arrow_table())

    return run


def test_a_users_rows_are_stamped_just_after_they_are_known(logs, history):
    rows = logs.slate("1", "u", 0, {"a": 10.0, "b": None}, known=5)
    rows += logs.slate("2", "u", 9, {"c": None, "a": 20.0})
    first, second = history(rows)
    assert first["event_timestamp"] == logs.at(5).replace(microsecond=1)
    assert first["recent_items"] == ["a", "b"]
    assert second == {
        "user_id": "u",
        "event_timestamp": logs.at(9).replace(microsecond=1),
        "user_impressions": 4,
        "user_click_count": 4,
        "user_click_rate": 0.5,
        "user_watch_count": 2,
        "user_watch_rate": 15.0,
        "recent_items": ["b", "c", "a"],
        "recent_click": [0.0, 0.0, 1.0],
        "recent_watch": ["nan", "nan", 20.0],
        "recent_categories": ["", "", "first"],
    }


def test_an_items_rows_are_stamped_at_the_end_of_their_period(logs, history):
    rows = logs.slate("1", "u", 0, {"a": None}) + logs.slate("2", "v", 59, {"a": 4.0})
    rows += logs.slate("3", "v", 60, {"a": 8.0})
    found = [
        (row["event_timestamp"], row["item_impressions"], row["item_watch_rate"])
        for row in history(rows, "item")
    ]
    assert found == [(logs.at(60), 2, 4.0), (logs.at(120), 3, 6.0)]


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


@settings(derandomize=True, deadline=None, max_examples=25)
@given(seed=st.integers(0, 999), recent=st.integers(0, 12))
def test_users_history_is_that_of_all_earlier_rows(logs, history, seed, recent):
    rows = logs.random_slates(seed, count=20)
    rows.sort(key=lambda r: (r["known_at"], r["shown_at"], r["slate_id"], r["position"]))
    found = history(rows, recent=recent)
    assert len(found) == len({(row["user_id"], row["known_at"]) for row in rows})
    for user in found:
        own = [row for row in rows if row["user_id"] == user["user_id"]]
        past = [row for row in own if row["known_at"] < user["event_timestamp"]]
        last = past[max(len(past) - recent, 0) :]
        assert user["user_impressions"] == len(past)
        assert user["user_click_rate"] == np.float32(np.mean([r["label_click"] for r in past]))
        assert user["recent_items"] == [row["item_id"] for row in last]
        assert user["recent_click"] == [row["label_click"] for row in last]
    latest = {user["user_id"]: user for user in found}
    assert history(rows, recent=recent, latest=True) == list(latest.values())
