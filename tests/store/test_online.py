import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
import redis
from feast import FeatureStore
from tests.store.posting import items, serve, wait_until

from slaterank.config import load_params
from slaterank.config.schema import Schema
from slaterank.errors import SlaterankError
from slaterank.features.source import FeaturesUnavailableError
from slaterank.store import parts
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.materialize import materialize
from slaterank.store.redis.connection import url_file
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.redis.rows import ViewRows
from slaterank.store.repository import open_store
from slaterank.store.snapshot import Snapshot

USERS = ["0", "null", "o'c", "ü"]


@pytest.fixture(scope="module")
def project(logs):
    project = logs.project(logs.random_slates(0))
    open_store(project, load_params(project.params_file))
    return project


def test_redis_holds_the_latest_offline_values(logs, plain, redis_url, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 7)
    project = logs.project(logs.random_slates(0))
    online, offline = serve(project, redis_url), SnapshotFeatures(project)
    for user in USERS:
        assert plain(online.user(user)) == plain(offline.user(user))
        assert online.user(user)["group"] == f"g{user}"
    assert online.user("nobody") is offline.user("nobody") is None
    catalogue = items(online)
    assert catalogue == items(offline)
    shown = [row["item_impressions"] for key, row in catalogue.items() if key[0] != "~"]
    assert sum(shown) == len(logs.random_slates(0))
    assert items(online) == items(offline) == {}


def test_plain_feast_reads_what_its_own_materialization_would_give(
    project, plain, redis_url, monkeypatch
):
    def read(fill, url):
        monkeypatch.setenv("SLATERANK_REDIS_URL", url)
        store = FeatureStore(str(project.feature_repo))
        fill(store, url)
        pairs = [{"user_id": user, "item_id": item} for user in USERS for item in ("007", "é")]
        return plain(
            store.get_online_features(store.get_feature_service("serving"), pairs).to_dict()
        )

    ours = read(lambda _, url: serve(project, url), redis_url)
    start, end = datetime.fromtimestamp(0, UTC), datetime.now(UTC)
    assert ours == read(
        lambda store, _: store.materialize(start, end), f"{redis_url}?project=stock"
    )
    assert None not in ours["recent_items"]


def test_slate_features_never_reach_redis(project, redis_url, monkeypatch):
    serve(project, redis_url)
    monkeypatch.setenv("SLATERANK_REDIS_URL", redis_url)
    slate = {"slate_id": "s1", "slate_items": [["a"]], "slate_categories": [["b"]]}
    frame = pd.DataFrame(slate | {"event_timestamp": datetime.now(UTC)})
    with pytest.raises(SlaterankError, match="offline only"):
        FeatureStore(str(project.feature_repo)).write_to_online_store("slate", frame)
    client = redis.from_url(redis_url)
    features = [key for key in client.scan_iter() if not key.startswith(b"slaterank:")]
    assert all(b"user_id" in key or b"item_id" in key for key in features)
    stamps = {field for key in features for field in client.hkeys(key) if field.startswith(b"_ts:")}
    assert len(stamps) == 4
    assert b"_ts:slate" not in stamps


def test_an_item_written_by_plain_feast_is_noticed_and_outlasts_older_rows(logs, redis_url):
    project = logs.project(logs.slate("1", "u", 0, {"a": None, "b": None}))
    online = serve(project, redis_url)
    items(online)
    url_file(project).write_text(redis_url)
    row = {"item_id": ["a", "new"], "tags": [["x"], []], "price": 3.0}
    frame = pd.DataFrame(row | {"event_timestamp": datetime.now(UTC)})
    open_store(project, load_params(project.params_file)).write_to_online_store(
        "item_profile", frame
    )
    assert {item: row["price"] for item, row in items(online).items()} == {"a": 3.0, "new": 3.0}
    assert items(serve(project, redis_url))["a"]["tags"] == ["x"]


def test_items_are_noticed_again_after_redis_lost_everything(project, redis_url):
    online = serve(project, redis_url)
    catalogue = items(online)
    redis.from_url(redis_url).flushall()
    assert online.status().materialized_at is None
    assert "user_history:recent_items" in online.status().missing
    serve(project, redis_url)
    assert items(online) == catalogue
    assert online.status().missing == []
    assert online.status().materialized_at <= online.status().updated_at <= time.time()


def test_a_changed_value_under_an_equal_stamp_is_written_and_a_future_row_is_not(logs, redis_url):
    soon = {"item_id": "a", "event_timestamp": datetime.now(UTC) + timedelta(hours=1), "price": 9.0}
    project = logs.project(logs.slate("1", "u", 0, {"a": None}), [soon])
    assert serve(project, redis_url).user("u")["user_click_rate"] == 0
    logs.rewrite(project, logs.slate("1", "u", 0, {"a": 5.0}), [soon])
    online = serve(project, redis_url)
    assert online.user("u")["user_click_rate"] == 1
    assert items(online)["a"]["price"] is None


def test_a_value_of_another_type_is_unknown(project, redis_url):
    serve(project, redis_url)
    schema = load_params(project.params_file).as_schema.model_dump()
    schema["features"]["user"] = {"group": "number"}
    online = OnlineFeatures(Schema(**schema), redis_url, 1)
    assert online.user("0")["group"] is None
    assert online.user("0")["user_impressions"] > 0
    assert online.status().missing == ["user_profile:group"]


def test_a_snapshot_outlives_the_next_run(logs, redis_url, tmp_path):
    project = logs.project(logs.slate("1", "u", 0, {"a": None}))
    snapshot = Snapshot(project.root).copy_into(tmp_path / "kept")
    logs.rewrite(project, logs.slate("1", "u", 0, {"b": None}))
    materialize(project, snapshot, redis_url)
    assert OnlineFeatures(snapshot.schema, redis_url, 1).user("u")["recent_items"] == ["a"]


def test_two_projects_do_not_mix_in_one_redis(project, logs, redis_url):
    first = serve(project, redis_url)
    other = logs.project(logs.slate("1", "0", 0, {"other": None}))
    other = type(other)(other.root.rename(other.root.with_name("second")))
    with pytest.raises(SlaterankError, match=r"\?project=NAME"):
        serve(other, redis_url)
    assert list(items(serve(other, f"{redis_url}?project=second"))) == [
        "other",
        "~group:tags=other!",
    ]
    assert "other" not in first.user("0")["recent_items"] + list(items(first))


def test_a_frozen_redis_is_unavailable_until_it_thaws(project, redis_url):
    serve(project, redis_url)
    online = OnlineFeatures(load_params(project.params_file), redis_url, 0.2)
    server = redis.from_url(redis_url).info()["process_id"]
    os.kill(server, signal.SIGSTOP)
    try:
        with pytest.raises(FeaturesUnavailableError):
            online.user("0")
    finally:
        os.kill(server, signal.SIGCONT)
    assert online.user("ü")["group"] == "gü"


def test_an_unreachable_redis_gives_one_line_without_the_password(project, free_port):
    with pytest.raises(SlaterankError, match=r"^Redis at 127\.0\.0\.1:\d+ did not") as raised:
        serve(project, f"redis://:secret@127.0.0.1:{free_port()}")
    assert "secret" not in str(raised.value)


CLICK = {"column": "clicked", "kind": "binary"}


@pytest.mark.parametrize(
    "change",
    [
        {"tasks": {"click": CLICK}},
        {"tasks.watch.given": None},
        {"features.history.recent_items": 2},
        {"features.user": {}},
    ],
    ids=str,
)
def test_each_model_reads_its_own_features_through_a_deploy_and_a_rollback(
    logs, plain, redis_url, change
):
    rows = logs.slate("1", "u", 0, {"a": 5.0, "b": None})
    old = logs.project(rows)
    newer = (
        rows + logs.slate("2", "u", 9, {"c": None, "d": 1.0}) + logs.slate("3", "v", 9, {"d": 1.0})
    )
    new = logs.project(newer, **change)
    before = plain((online := serve(old, redis_url)).user("u"))
    assert serve(new, redis_url).user("u")["recent_items"][-1] == "d"
    during = plain(online.user("u"))
    assert during["group"] == "gu"
    assert len(during["recent_items"]) == len(during["recent_watch"])
    assert during == before or "features.user" in change  # newer history that fits is read
    assert plain(serve(old, redis_url).user("u")) == before


def test_nothing_is_read_by_halves_while_an_emptied_redis_refills(
    project, plain, redis_url, monkeypatch
):
    online = serve(project, redis_url)
    whole, write, seen = plain(online.user("0")), ViewRows._write, []
    items(online)
    redis.from_url(redis_url).flushall()

    def watched(*arguments):
        write(*arguments)
        assert not items(online)
        try:
            seen.append(plain(online.user("0")))
        except FeaturesUnavailableError:
            seen.append(None)

    monkeypatch.setattr(ViewRows, "_write", watched)
    with LiveFeedback(project, redis_url) as live:
        assert live.catch_up()
    assert seen == [None, None, None, whole]
    assert items(online) == items(SnapshotFeatures(project))
    assert online.user("nobody") is None


def test_replicas_take_turns_at_filling_redis(project, redis_url):
    with ThreadPoolExecutor() as replica, Keyspace(redis_url).lease():
        client, filling = redis.from_url(redis_url), replica.submit(serve, project, redis_url)
        wait_until(lambda: client.info("commandstats")["cmdstat_eval"]["calls"] > 2)
        assert not client.keys("*_id*")
        client.delete("slaterank:progress:lease")  # as when its holder has died
        assert filling.result().user("0")


def test_a_redis_that_evicts_features_is_refused(project, redis_url):
    redis.from_url(redis_url).config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(SlaterankError, match=r"allkeys-lru.*noeviction"):
        serve(project, redis_url)


@pytest.mark.parametrize("other", ["myshop", "shop2", "shop:x", "hop"])
def test_teardown_erases_its_own_project_and_no_other(logs, redis_url, monkeypatch, other):
    project, client = logs.project(logs.random_slates(0)), redis.from_url(redis_url)
    client.set("a key of the user's shop", 1)
    serve(project, f"{redis_url}?project={other}")
    theirs = set(client.keys())
    serve(project, f"{redis_url}?project=shop")
    monkeypatch.setenv("SLATERANK_REDIS_URL", f"{redis_url}?project=shop")
    open_store(project, load_params(project.params_file)).teardown()
    assert set(client.keys()) == theirs


def test_features_that_are_older_than_the_logs_make_no_snapshot(logs, tmp_path):
    project, later = (logs.project(logs.random_slates(seed)) for seed in (0, 1))
    later.history.replace(project.history)
    with pytest.raises(SlaterankError, match="older than the logs"):
        Snapshot(project.root).copy_into(tmp_path)
