"""What is deleted: the users of `slaterank forget`, and the feedback outside `data.window`."""

import pyarrow.parquet as pq
import pytest
import redis
from tests.store.posting import logged_slates, outcome, serve, shown
from typer.testing import CliRunner

from slaterank.cli.feedback import app
from slaterank.serving.releases import Record, Releases
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.feedback.reports import Report, Row
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.materialize import materialize
from slaterank.store.redis.connection import url_file
from slaterank.store.snapshot import Snapshot

GONE, DAY = "someone-who-left", 86_400


def forget(project, monkeypatch, *arguments):
    monkeypatch.chdir(project.root)
    return CliRunner().invoke(app, ["forget", *arguments], catch_exceptions=False).output


def holders(*folders):
    """The files that have the id."""

    def content(file):
        if file.suffix == ".parquet":
            return str(pq.ParquetFile(file).read().to_pylist()).encode()
        return file.read_bytes()

    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return [file for file in files if GONE.encode() in content(file)]


@pytest.mark.usefixtures("either_log")
def test_a_forgotten_user_stays_out_of_everything(logs, redis_url, monkeypatch):
    rows = logs.slate("1", GONE, 0, {"a": 5.0}) + logs.slate("2", "stays", 0, {"b": None})
    project = logs.shop(rows)
    releases, live = Releases(project), LiveFeedback(project, redis_url)
    snapshots = [Snapshot(project.root).copy_into(releases.folder / n) for n in ("1-a", "2-b")]
    releases.write(Record(previous="1-a", live="2-b"))
    online = serve(project, redis_url)
    url_file(project).write_text(redis_url)
    for number in range(30):
        live.post(shown(f"s{number}", GONE, range(number + 1)))
    live.post(shown("t", "stays", ["c"]))
    assert holders(releases.folder)

    assert "from Redis, the feedback log and the releases" in forget(project, monkeypatch, GONE)
    assert holders(project.feedback, releases.folder, project.state / "features") == []
    assert redis.from_url(redis_url).keys(f"*{GONE}*") == []
    assert logged_slates(project) == ["t"]
    assert (online.has_lost(GONE), online.has_lost("stays")) == (False, True)
    assert SnapshotFeatures(project).user(GONE) is None
    redis.from_url(redis_url).flushall()
    for snapshot in (*snapshots, Snapshot(project.root)):  # the last still has them
        materialize(project, snapshot, redis_url)
        assert (online.user(GONE), online.has_lost(GONE)) == (None, False)
        assert online.user("stays")["recent_items"] == ["b", "c"]
    materialize(project, snapshots[0], redis_url)
    live.post(outcome("2", "stays", "b", click=1))  # it is found in the rewritten files
    assert online.user("stays")["recent_click"] == [1, 0]
    assert live.store([Report("file", GONE, [Row("a")], time=1, posted=False)]) == 0
    logs.run(project)
    assert holders(project.root / "artifacts") == []

    live.post(shown("again", GONE, ["d"]))
    assert online.user(GONE)["recent_items"] == ["d"]
    logs.run(project)
    user = serve(project, redis_url).user(GONE)
    assert (user["recent_items"], user["group"]) == (["d"], None)


def test_a_visitor_is_forgotten_by_their_session(logs, redis_url, monkeypatch):
    project = logs.project(logs.slate("1", "u", 0, {"a": None}))
    online = serve(project, redis_url)
    url_file(project).write_text(redis_url)
    LiveFeedback(project, redis_url).post(shown("s", None, ["a"], session_id=GONE))
    assert online.user(f"~visitor:session:{GONE}")
    forget(project, monkeypatch, "--sessions", GONE)
    assert online.user(f"~visitor:session:{GONE}") is None
    assert holders(project.feedback) == []
    assert "Redis held nothing of 1" in forget(project, monkeypatch, "misspelt")


@pytest.mark.usefixtures("either_log")
def test_a_window_bounds_training_and_the_log(logs, redis_url, clock):
    project = logs.shop(logs.slate("logged", "u", 0, {"a": None}), **{"data.window": "2d"})
    serve(project, redis_url)
    live = LiveFeedback(project, redis_url)
    for name, days in (("old", 0), ("kept", 2), ("new", 1)):
        clock.now += days * DAY
        live.post(shown(name, "u", [name]))
    assert live.catch_up()
    assert logged_slates(project) == ["old", "kept", "new"]  # a refill would still need it
    logs.run(project)
    assert pq.read_table(project.impressions)["slate_id"].to_pylist() == ["kept", "new"]
    assert serve(project, redis_url).user("u")["recent_items"] == ["kept", "new"]
    clock.now += 30 * DAY
    assert live.catch_up()
    assert logged_slates(project) == ["kept", "new"]


def test_with_no_window_nothing_is_deleted(logs, redis_url, clock):
    project = logs.shop(logs.slate("logged", "u", 0, {"a": None}))
    live = LiveFeedback(project, redis_url)
    for name in ("old", "new"):
        clock.now += 1000 * DAY
        live.post(shown(name, "u", [name]))
    logs.run(project)
    online = serve(project, redis_url)
    clock.now += DAY
    assert live.catch_up()
    assert logged_slates(project) == ["old", "new"]
    assert online.user("u")["recent_items"] == ["a", "old", "new"]
