"""What was acknowledged stops no stage, and one absurd row moves nothing."""

import json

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


def test_an_event_for_a_full_slate_is_set_aside_and_counted(logs, post):
    extra = {"slate_id": "full", "user_id": "u1", "item_id": "more", "outcomes": {"click": 1}}
    post(slate("full", range(2000)), events=[extra]).validate()
    assert logs.summary["longest_slate"] == 2000
    assert logs.counted("reached its limit") == 1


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
