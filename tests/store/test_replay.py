"""Random traffic through the live service: at every slate, Redis holds what training will see."""

import json
import random
from datetime import UTC, datetime
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import redis
from tests.store.posting import items, serve

from slaterank import columns
from slaterank.features.counters import COUNTERS
from slaterank.features.windows import PADDING, Events, window_of
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.snapshot import Snapshot

ITEMS = ["007", "7", "é", "a b", "it's", "NA", "new"]
WHO = [{"user_id": "u"}, {"user_id": "ü"}, {"session_id": "a"}, {"session_id": "b"}, {}]
SETTINGS = {
    "features.history": {"recent_items": 3, "impressions": 5, "positives": 2, "visit_minutes": 15},
    "tasks.buy": {"column": "clicked", "kind": "binary", "given": "click", "within": "10m"},
}


def traffic(draw, start):
    """(time, what happens): "rank" with a slate, or "post" with a body. Times are all different."""
    for number in range(70):
        at, who = start + 90 * number + draw.uniform(1, 80), draw.choice(WHO)
        shown, keys = draw.sample(ITEMS, draw.randint(1, 4)), {"slate_id": f"live {number}"}
        slate = keys | who | {"time": datetime.fromtimestamp(at, UTC).isoformat()}
        slate |= {"context": {"device": draw.choice(["phone", "tv", None])}}
        slate["items"] = [{"item_id": i, "outcomes": {"click": draw.random() < 0.1}} for i in shown]
        yield at, "rank", slate
        bodies = [{"slates": [slate]}]
        for item in draw.choices([*shown, "stray"], k=draw.randint(0, 4)):
            outcomes = draw.choice([{"click": 1}, {"buy": 1}, {"watch": draw.randrange(50)}, {}])
            event = keys | draw.choice([who, who, {}]) | {"item_id": item, "outcomes": outcomes}
            bodies.append({"events": [event]})
        if draw.random() < 0.2:
            old = {"slate_id": "logged", "user_id": "u", "item_id": draw.choice(ITEMS)}
            bodies.append({"events": [old | {"outcomes": {"click": 1, "buy": number % 2}}]})
        for body in bodies + draw.choices(bodies, k=draw.randint(0, 1)):
            yield at + draw.choice([1, 10, 300, 2000]) * draw.uniform(0.1, 1), "post", body


def end_visits(url, now):
    """Redis has a clock of its own."""
    client = redis.from_url(url)
    for key in client.keys(f"*{columns.VISITOR}*"):
        if 0 < client.pexpiretime(key) <= now * 1000:
            client.delete(key)


def events_of(window, ids):
    held = window.role[0] > PADDING
    return list(zip(ids, *(part[0][held].tolist() for part in window), strict=True))


def trained_on(project, rules):
    """By slate: its row with its user's events, and its impressions."""
    events = Events(pq.read_table(project.joined_history), rules)
    impressions = pq.read_table(project.joined_impressions).to_pylist()
    for row in pq.read_table(project.joined_slates).to_pylist():
        time = np.array([round(row["shown_at"].timestamp() * 1e6)])
        user, count = events.number(pa.array([row["user_id"]])), row["user_impressions"] or 0
        window, held = events.window(*events.choose(user, time, np.array([count])), time)
        ids = events.item_ids.take(held[held >= 0]).to_pylist()
        own = [each for each in impressions if each["slate_id"] == row["slate_id"]]
        yield row["slate_id"], (row, events_of(window, ids), own)


def near(row, names):
    return pytest.approx([row.get(name) or 0 for name in names], rel=1e-5, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_at_every_slate_the_live_features_are_those_of_training(
    logs, plain, redis_url, clock, seed
):
    """Events are late, repeated and out of order. Meanwhile, Redis is emptied and features are
    deployed."""
    draw, start = random.Random(seed), clock.now
    rows = logs.slate("logged", "u", 0, dict.fromkeys(ITEMS[:-1]) | {"7": 3.0})
    project = logs.shop(rows, **SETTINGS)
    online, rules = serve(project, redis_url), Snapshot(project.root).rules
    accidents = [(start + draw.uniform(0, 6000), what, None) for what in ("deploy", "empty")]
    served, catalogue = {}, {}
    with LiveFeedback(project, redis_url) as live:
        for clock.now, what, body in sorted([*traffic(draw, start), *accidents], key=itemgetter(0)):
            end_visits(redis_url, clock.now)
            if what == "post":
                assert live.post(json.dumps(body).encode()).applied
            elif what == "deploy":
                logs.run(project)
                serve(project, redis_url)
            elif what == "empty":
                redis.from_url(redis_url).flushall()
                assert live.catch_up()
            else:
                assert live.catch_up()
                user = online.user(columns.user_key(body.get("user_id"), body.get("session_id")))
                served[body["slate_id"]] = user or {}, (catalogue := catalogue | items(online))

    logs.run(project, join=True)
    training, schema = dict(trained_on(project, rules)), Snapshot(project.root).schema
    totals = [name for name in schema.history_columns("user") if name.startswith("user_")]
    counters = [*schema.history_columns("item"), *COUNTERS]
    [deployed] = [at for at, what, _ in accidents if what == "deploy"]
    for slate, (user, catalogue) in served.items():
        row, events, impressions = training[slate]
        history = rules.of_row(user)
        assert plain(events_of(window_of(history, rules), history.items[::-1])) == plain(events)
        assert [user.get(name) or 0 for name in totals] == near(row, totals)
        if deployed < row["shown_at"].timestamp() < (deployed // 300 + 1) * 300:
            continue  # new features hold the counters of the period that has begun
        for shown in impressions:
            item = catalogue.get(shown["item_id"], {})
            group = catalogue.get(f"~group:tags={shown['item_id']}!", {})
            assert [item.get(name) or 0 for name in counters] == near(shown, counters)
            of_group = [f"{name}__tags" for name in COUNTERS]
            assert [group.get(name) or 0 for name in COUNTERS] == near(shown, of_group)
    assert max(len(events) for _, events, _ in training.values()) == 5 + 2
    assert any(events and "session" in row["user_id"] for row, events, _ in training.values())
