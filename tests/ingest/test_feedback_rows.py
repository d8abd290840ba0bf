"""What was acknowledged stops no stage, and one absurd row moves nothing."""

import json

import pyarrow.parquet as pq
import pytest

from slaterank.pipeline import features
from slaterank.store.feedback.live import LiveFeedback

WATCH = {"tasks.watch": {"column": "watch_s", "kind": "regression", "given": "click"}}


@pytest.fixture
def post(logs, shop, csv):
    def send(*slates, events=(), **settings):
        logs.ingest(csv(**shop), **WATCH, **settings)
        features.run(logs.project, logs.params)
        with LiveFeedback(logs.project, None) as live:
            live.post(json.dumps({"slates": slates, "events": events}).encode())
        return logs.ingest(**WATCH, **settings)

    return send


def slate(name, items, time="2023-11-14T22:30:00Z", **outcomes):
    listed = [{"item_id": item, "outcomes": outcomes} for item in items]
    return {"slate_id": name, "user_id": "u1", "items": listed, "time": time}


def test_an_absurd_outcome_is_set_aside_and_counted_in_logs_and_feedback(logs, shop, post):
    at = shop["clicked"].index(1)
    shop["watch_s"][at] = 1.8e12
    post(slate("sent", ["i1"], click=1, watch=1.8e12), slate("long", ["i1"], click=1, watch=300))
    assert max(filter(None, logs.rows("label_watch"))) == 300
    assert logs.counted("far beyond") == 2
    assert sum(logs.rows("label_click")) == sum(shop["clicked"]) + 2


def test_rare_amounts_among_zeros_are_no_outliers(logs, shop, csv):
    spent = [0] * 1170 + list(range(10, 310, 10))
    logs.ingest(
        csv(**shop, spent=spent), **{"tasks.spent": {"column": "spent", "kind": "regression"}}
    )
    assert sum(logs.rows("label_spent")) == sum(spent)


@pytest.mark.slow
def test_what_grows_a_slate_past_its_limit_is_set_aside_and_counted(logs, post):
    extra = {"slate_id": "full", "user_id": "u1", "item_id": "stray", "outcomes": {"click": 1}}
    post(slate("full", range(2000)), slate("full", ["more"]), events=[extra]).validate()
    assert logs.summary["longest_slate"] == 2000
    assert logs.counted("reached its limit") == 1


def test_an_outcome_is_unobserved_until_its_time_is_up_and_a_later_one_labels_nothing(logs, csv):
    times = {"soon": (1, 2), "late": (2, 9), "never": (3, None), "early": (8, 8), "new": (9, None)}
    shown = [f"2024-03-0{day}" for day, _ in times.values()]
    bought = [
        {"slate_id": s, "item_id": "a", "shown_at": f"2024-03-0{day}"}
        for s, (_, day) in times.items()
        if day
    ]
    logs.write("events.jsonl", bought)
    buy = {"column": "bought", "kind": "binary", "within": "3d"}
    rows = csv(slate_id=list(times), item_id=["a"] * 5, shown_at=shown)
    logs.ingest(rows, **{"data.events": "events.jsonl", "tasks.buy": buy})
    assert logs.rows("label_buy") == [1, 0, 0, None, None]
    assert logs.rows("label_click") == [0] * 5


def test_a_logged_event_whose_slate_is_not_logged_is_treated_as_a_posted_one(logs, csv):
    event = {"slate_id": "lost", "user_id": "u", "item_id": "stray", "shown_at": "2024-03-02"}
    logs.write("events.jsonl", [event])
    buy = {"column": "bought", "kind": "binary"}
    logs.ingest(csv(slate_id=["s"]), **{"data.events": "events.jsonl", "tasks.buy": buy})
    assert logs.rows("item_id") == logs.rows("item_id", side="item") == ["i0000"]
    assert pq.read_table(logs.project.history)["item_id"].to_pylist() == ["i0000", "stray"]


def test_a_flood_with_no_clicks_leaves_every_split_usable(logs, post):
    post(*(slate(f"n{n}", ["i1"], f"2024-01-01T00:00:00.{n:03}Z") for n in range(999))).validate()
    assert set(logs.summary["splits"]) == {"train", "valid", "test"}


def test_a_leak_in_the_feedback_alone_is_reported_and_stops_nothing(logs, post):
    sent = [
        slate(f"n{n}", range(100), click=n % 2) | {"context": {"device": f"tells {n % 2}"}}
        for n in range(200)
    ]
    checks = post(*sent, **{"features.context.device": "category"}).validate()
    [failed] = [check for check in checks if not check["passed"]]
    assert failed["problem"].startswith("The feedback, column `device`: it gives away")


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("watch_s", 1e39, "beyond the limit"), ("item_id", "x" * 1001, "1,000 characters")],
    ids=["outcome", "id"],
)
def test_logs_have_the_limits_of_posts(logs, shop, csv, column, value, cause):
    shop[column][0] = value
    assert cause in logs.refusal(csv(**shop), **WATCH)
