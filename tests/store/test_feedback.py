import json
import random
import resource
import sqlite3
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import itemgetter

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slaterank.config import load_params
from slaterank.database import connect
from slaterank.errors import SlaterankError
from slaterank.features.messages import RequestError
from slaterank.ingest.merging import merged, separate_slates
from slaterank.store.feedback import updates
from slaterank.store.feedback.live import FeedbackUnavailableError, LiveFeedback
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.messages import Receipt
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.materialize import materialize
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.redis.rows import ViewRows
from slaterank.store.snapshot import Snapshot


def shown(slate, user, items, time=None, **more):
    listed = [{"item_id": item} for item in items]
    slate = {"slate_id": slate, "user_id": user, "items": listed, "time": time and time.isoformat()}
    return json.dumps({"slates": [slate | more]}).encode()


def outcome(slate, user, item, time=None, **outcomes):
    event = {"slate_id": slate, "user_id": user, "item_id": item, "outcomes": outcomes}
    return json.dumps({"events": [event | {"time": time and time.isoformat()}]}).encode()


def serve(project, url):
    materialize(project, Snapshot(project.root), url)
    return OnlineFeatures(load_params(project.params_file), url, 1)


def state(source, users):
    items = [row for batch in source.changed_items() for row in batch.to_pylist()]
    counts = {row["item_id"]: {n: v for n, v in row.items() if "item_" in n} for row in items}
    return [
        counts,
        *({n: v for n, v in source.user(user).items() if n != "group"} for user in users),
    ]


def ingested(project, rows):
    """The rows with the project's feedback, as the next `dvc repro` reads them."""
    with connect() as db:
        db.register("logged", rows)
        schema = load_params(project.params_file)
        FeedbackLog(project.feedback).load(db, schema, "feedback", {})
        separate_slates(db, "logged", "feedback")
        return (
            db.sql(merged(schema, "logged", "feedback"))
            .order("slate_id, position")
            .to_arrow_table()
            .to_pylist()
        )


@pytest.fixture
def project(logs):
    return logs.project(logs.slate("old", "u", 0, {"a": None, "b": None}))


@pytest.fixture
def online(project, redis_url):
    return serve(project, redis_url)


@pytest.fixture
def live(project, redis_url, online):
    with LiveFeedback(project, redis_url) as feedback:
        yield feedback


def test_a_click_after_its_impression_is_in_redis_when_acknowledged(live, online, plain):
    assert live.post(shown(1, "u", ["b", 7])) == Receipt(received=2, new=2, applied=True)
    assert online.user("u")["recent_click"] == [0, 0, 0]
    live.post(outcome("1", "u", "7", click=True, watch=12))
    user = plain(online.user("u"))
    assert (user["recent_items"], user["recent_categories"]) == (["b", "b", "7"], ["b!", "b!", ""])
    assert (user["recent_click"], user["recent_watch"]) == ([0, 0, 1], ["nan", "nan", 12])
    assert (user["user_impressions"], user["user_click_rate"], user["group"]) == (4, 0.25, "gu")


def test_a_bad_body_leaves_those_posted_with_it_unharmed(live, online):
    bodies = [shown("s", "u", ["c"], context={"dropped": 1}), b"[]", shown("t", "v", ["d"])]
    first, bad, last = live.post_together(bodies, retired_context={"dropped"})
    assert first == last == Receipt(received=1, new=1, applied=True)
    assert bad.status == 400
    assert [online.user(user)["recent_items"][-1] for user in "uv"] == ["c", "d"]


def test_a_repeat_counts_once_and_leaves_the_log_as_it_is(project, live, online, logs):
    body = shown("s", "new", ["a"], logs.at(5), context={"device": "tv"})
    live.post(body)
    files = {file: file.read_bytes() for file in project.feedback.iterdir()}
    assert live.post(body) == Receipt(received=1, new=0, applied=True)
    assert {file: file.read_bytes() for file in project.feedback.iterdir()} == files
    assert online.user("new")["user_impressions"] == 1
    assert ingested(project, logs.table([]))[0]["device"] == "tv"


def test_a_retry_with_no_time_is_a_repeat_too(live, online):
    bodies = shown("first", "new", ["a"]), shown("second", "new", ["b"])
    assert [live.post(body).new for body in (*bodies, bodies[0])] == [1, 1, 0]
    assert online.user("new")["recent_items"] == ["a", "b"]


@settings(
    derandomize=True,
    deadline=None,
    max_examples=4,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(seed=st.integers(0, 999))
def test_a_day_replayed_in_any_order_gives_the_offline_features(logs, plain, redis_url, seed):
    """Slates are in the logs, live or both. Clicks come apart, some of them an hour later."""
    draw, truth, logged, bodies = random.Random(seed), [], [], []
    for slate, group in groupby(logs.random_slates(seed, count=14), itemgetter("slate_id")):
        rows = list(group)
        user, time, known = itemgetter("user_id", "shown_at", "known_at")(rows[0])
        clicks = [row for row in rows if row["label_click"]]
        truth += [row | {"known_at": known if clicks else time} for row in rows]
        where = draw.choice(["logs", "live", "both"]) if logged else "logs"
        if where != "live":
            logged += [r | {"known_at": time, "label_click": 0, "label_watch": None} for r in rows]
        if where != "logs":
            bodies.append(shown(slate, user, [row["item_id"] for row in rows], time))
        for row in clicks:
            bodies.append(outcome(slate, user, row["item_id"], time, click=1, watch=-1))
            bodies.append(outcome(slate, user, row["item_id"], known, watch=row["label_watch"]))
    logged += (catalogue := logs.slate("all", "x", -9, dict.fromkeys(r["item_id"] for r in truth)))
    bodies += draw.choices(bodies, k=5)
    draw.shuffle(bodies)

    redis.from_url(redis_url).flushall()
    project = logs.project(logged)
    online = serve(project, redis_url)
    with LiveFeedback(project, redis_url) as live, ThreadPoolExecutor(4) as clients:
        rebuilding = clients.submit(serve, project, redis_url)
        list(clients.map(live.post, bodies))
        rebuilding.result()
        assert live.catch_up()

    users = sorted({row["user_id"] for row in truth})
    expected = plain(state(SnapshotFeatures(logs.project(truth + catalogue)), users))
    assert plain(state(online, users)) == expected
    logs.rewrite(project, ingested(project, logs.table(logged)))
    assert plain(state(SnapshotFeatures(project), users)) == expected
    assert plain(state(serve(project, redis_url), users)) == expected


def test_features_in_memory_follow_feedback_as_redis_does(logs, plain):
    rows = logs.random_slates(3)
    catalogue = logs.slate("all", "x", -9, dict.fromkeys(row["item_id"] for row in rows))
    source = SnapshotFeatures(logs.project(catalogue))
    for last_digits in ("01234", "56789"):
        sent = [row for row in rows if row["slate_id"][-1] in last_digits]
        source.add(logs.table(sent).drop_columns("split"), logs.at(600))
    users = sorted({row["user_id"] for row in rows})
    expected = SnapshotFeatures(logs.project(rows + catalogue))
    assert plain(state(source, users)) == plain(state(expected, users))


def test_a_materialization_never_sets_a_user_back(
    project, live, online, logs, redis_url, monkeypatch
):
    live.post(outcome("old", "u", "a", logs.at(0), click=1))  # this leaves the stamp as it was
    write, seen = ViewRows.write, []

    def watched(*arguments):
        write(*arguments)
        seen.append(online.user("u")["user_click_rate"])

    monkeypatch.setattr(ViewRows, "write", watched)
    serve(project, redis_url)
    assert set(seen) == {0.5}


def test_item_history_follows_at_the_next_snapshot_time(live, online, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(hours=2)

    live.post(shown("s", "u", ["a"], datetime.now(UTC) + timedelta(minutes=4)))
    live.catch_up()
    assert state(online, [])[0]["a"]["item_impressions"] == 1
    monkeypatch.setattr(updates, "datetime", Later)
    live.catch_up()
    assert {item: row["item_impressions"] for item, row in state(online, [])[0].items()} == {"a": 2}


def test_what_was_stored_without_redis_is_applied_later(project, live, online, free_port):
    with LiveFeedback(project, f"redis://127.0.0.1:{free_port()}") as cut_off:
        assert cut_off.post(shown("s", "u", ["c"])) == Receipt(received=1, new=1, applied=False)
        assert not cut_off.catch_up()
    assert online.user("u")["user_impressions"] == 2
    live.catch_up()
    assert online.user("u")["user_impressions"] == 3


def test_a_redis_that_comes_back_empty_is_refilled_unaided(live, online, redis_url):
    live.post(shown("s", "u", ["c"]))
    redis.from_url(redis_url).flushall()
    assert not live.post(shown("t", "u", ["d"])).applied
    live.start()
    for _ in range(400):
        if online.status().materialized_at:
            break
        time.sleep(0.05)
    assert online.user("u")["recent_items"] == ["b", "c", "d"]


@pytest.mark.slow
def test_a_killed_process_loses_nothing_that_it_acknowledged(project, live, online):
    script = f"""
import itertools, pathlib
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.feedback.live import Project
live = LiveFeedback(Project(pathlib.Path({str(project.root)!r})), None)
for number in itertools.count(1):
    live.post({shown("NUMBER", "k", ["a", "b"])!r}.replace(b"NUMBER", b"%d" % number))
    print(number, flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as client:
        acknowledged = [client.stdout.readline() for _ in range(20)]
        client.kill()
        acknowledged += client.stdout.readlines()
    live.catch_up()
    assert online.user("k")["user_impressions"] - 2 * int(acknowledged[-1]) in (0, 2)


def test_a_full_disk_refuses_feedback_whole_and_reads_go_on(project, live, online):
    live.post(shown("s", "u", ["c"]))
    body, limits = shown("big", "u", range(500)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (FeedbackLog(project.feedback).path.stat().st_size, limits[1])
    )
    try:
        with pytest.raises(FeedbackUnavailableError, match="see that its disk has room"):
            live.post(body)
        assert online.user("u")["user_impressions"] == 3
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert live.post(body).new == 500


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'{"slate": []}', "unknown field `slate`"),
        (shown("s", 1.7, ["a"]), r"slates\[0\].user_id"),
        (shown("s", "", ["a"]), r"slates\[0\].user_id"),
        (shown("s", "u", range(2001)), "length <= 2000"),
        (shown("s", "u", ["a"], datetime(2999, 1, 1)), r"slates\[0\].time` lies in the future"),
        (shown("s", "u", ["a"], context={"os": "x"}), "context.os"),
        (outcome("s", "u", "a", clicks=1), r"events\[0\].outcomes.clicks` is not a task"),
        (outcome("s", "u", "a", click=2), "is binary"),
        (outcome("s", "u", "a", click=1, watch=1e39), r"<= 1e\+30.*outcomes"),
        (outcome("s", 10**1001, "a", click=1), "1,000 digits"),
        (shown("s", "u", ["a"], context={"device": "x" * 200_001}), "context.device"),
        (shown("s", "u", range(2000), context={"device": "x" * 100_000}), "16,000,000 characters"),
    ],
    ids=range(13),
)
def test_bad_feedback_is_refused_with_its_cause(unchanged, body, cause):
    with LiveFeedback(unchanged, None) as live, pytest.raises(RequestError, match=cause):
        live.post(body)
    assert FeedbackLog(unchanged.feedback).last_number() == 0


@pytest.fixture(scope="module")
def unchanged(logs):
    return logs.project(logs.slate("old", "u", 0, {"a": None}))


def test_a_slate_id_that_another_user_has_does_not_break_the_next_run(project, live, logs):
    live.post(shown("old", "thief", ["a"]))
    rows = ingested(project, logs.table(logs.slate("old", "u", 0, {"a": None})))
    assert [(row["slate_id"], row["user_id"]) for row in rows] == [
        ("old", "u"),
        ("old/thief", "thief"),
    ]


def test_a_log_of_a_later_format_is_left_alone(project, live):
    live.post(shown("s", "u", ["c"]))
    with closing(sqlite3.connect(FeedbackLog(project.feedback).path)) as log:
        log.execute("PRAGMA user_version = 2")
    with pytest.raises(SlaterankError, match="has format 2"):
        live.post(shown("t", "u", ["c"]))


def test_the_log_and_its_journal_are_their_owners_alone(project, live):
    live.post(shown("s", "u", ["c"]))
    assert {stat.S_IMODE(file.stat().st_mode) for file in project.feedback.iterdir()} == {0o600}


def test_suffixes_are_added_until_no_slate_has_two_users(project, live, logs):
    live.post(shown("old", "thief", ["a"]))
    logged = logs.slate("old", "u", 0, {"a": None}) + logs.slate("old/thief", "v", 0, {"a": None})
    rows = ingested(project, logs.table(logged))
    assert len({row["slate_id"] for row in rows}) == len(rows) == 3


def test_an_absurd_outcome_that_an_earlier_release_stored_is_set_aside(project, live, online, logs):
    [row] = logs.slate("huge", "u", 1, {"c": 1e39})
    live.store(logs.table([row]).drop_columns("split"))
    assert live.post(outcome("next", "u", "a", click=1, watch=5)).applied
    assert live.catch_up()
    assert online.user("u")["user_watch_rate"] == 5
    assert live.condition()["set_aside"] == 1


def test_its_condition_tells_of_a_log_that_cannot_be_written(project, live):
    live.post(shown("s", "u", ["c"]))
    assert (live.condition()["failing"], live.condition()["backlog"]) == (False, 0)
    log = FeedbackLog(project.feedback).path
    whole = log.read_bytes()
    log.write_bytes(b"not a database" * 100)
    with pytest.raises(FeedbackUnavailableError):
        live.post(shown("t", "u", ["c"]))
    assert live.condition()["failing"]
    log.write_bytes(whole)
    live.post(shown("t", "u", ["c"]))
    assert not live.condition()["failing"]
