"""Replicas that share a PostgreSQL and a Redis, and moving a log there."""

import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest
from tests.store.posting import items, logged_slates, outcome, serve, shown, wait_until
from typer.testing import CliRunner

from slaterank.cli.feedback import app
from slaterank.config import load_params
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.project.wiring import watch
from slaterank.store.feedback.database import URL_VARIABLE
from slaterank.store.feedback.live import FeedbackUnavailableError, LiveFeedback
from slaterank.store.feedback.log import FeedbackLog

pytestmark = pytest.mark.slow

# It posts slates and their clicks for three users, and sends a post again until it is stored.
REPLICA = """
import itertools, json, pathlib, sys, time
from slaterank.folder import Project
from slaterank.store.feedback.live import FeedbackUnavailableError, LiveFeedback
name, url = sys.argv[1:]
live = LiveFeedback(Project(pathlib.Path.cwd()), url)
live.start()
for number in itertools.count():
    for slate in (f"{name} {number}", f"both {number}"):
        keys = {"slate_id": slate, "user_id": f"user {number % 3}"}
        click = keys | {"item_id": "a", "outcomes": {"click": 1}}
        shown = keys | {"items": [{"item_id": "a"}, {"item_id": "b"}]}
        while True:
            try:
                live.post(json.dumps({"slates": [shown], "events": [click]}).encode())
                break
            except FeedbackUnavailableError:
                time.sleep(0.02)
        print(slate, flush=True)
"""


@pytest.fixture
def project(logs):
    return logs.shop(logs.slate("old", "u", 0, {"a": None, "b": None}))


@pytest.mark.usefixtures("in_postgres")
def test_two_replicas_lose_and_double_nothing_through_kills_and_a_crash_of_postgresql(
    project, logs, postgres, redis_url, tmp_path
):
    online, outputs = serve(project, redis_url), [tmp_path / name for name in "AB"]

    def acknowledged(output):
        return output.read_text().splitlines()

    def go_on(*replicas):
        goals = {output: len(acknowledged(output)) + 60 for output in replicas}
        wait_until(lambda: all(len(acknowledged(each)) > goal for each, goal in goals.items()))

    with ExitStack() as running:

        def start(output):
            copy = tmp_path / f"machine {output.name}" / project.root.name
            shutil.copytree(project.root, copy, symlinks=True)
            command = [sys.executable, "-c", REPLICA, output.name, redis_url]
            file = running.enter_context(output.open("w"))
            replica = running.enter_context(subprocess.Popen(command, cwd=copy, stdout=file))
            running.callback(replica.kill)
            return replica

        first, second = map(start, outputs)
        go_on(*outputs)
        postgres.crash()
        postgres.start()
        go_on(*outputs)
        first.kill()
        go_on(outputs[1])
        assert second.poll() is None
    assert first.returncode == second.returncode == -signal.SIGKILL

    with LiveFeedback(project, redis_url) as live:
        assert live.catch_up(items_now=True)
    stored = Counter(logged_slates(project))
    assert {stored[slate] for output in outputs for slate in acknowledged(output)} == {2}
    for number in range(3):
        user = online.user(f"user {number}")
        own = [slate for slate in stored if int(slate.split()[1]) % 3 == number]
        assert (user["user_impressions"], user["user_click_rate"]) == (2 * len(own), 0.5)
    assert items(online)["a"]["item_impressions"] == 1 + len(stored)
    logs.run(project)
    clicks = pq.read_table(project.impressions)["label_click"].to_pylist()
    assert (len(clicks), sum(clicks)) == (2 + 2 * len(stored), len(stored))


@pytest.mark.usefixtures("in_postgres")
def test_posts_are_refused_only_while_postgresql_is_down(project, postgres, redis_url):
    serve(project, redis_url)
    with LiveFeedback(project, redis_url) as live:
        live.post(shown("before", "u", ["a"]))
        postgres.crash()
        postgres.start()
        assert live.post(shown("after", "u", ["a"])).applied
        postgres.crash()
        try:
            with pytest.raises(FeedbackUnavailableError, match="Cannot use the PostgreSQL"):
                live.post(shown("during", "u", ["a"]))
        finally:
            postgres.start()
    assert logged_slates(project) == ["before", "after"]


@pytest.mark.usefixtures("in_postgres")
def test_new_feedback_and_nothing_else_reruns_the_pipeline(project):
    def stamp():
        watch.run(project, load_params(project.params_file))
        return (project.state / "watched").read_text()

    before = stamp()
    assert stamp() == before
    LiveFeedback(project, None).post(shown("s", "u", ["a"]))
    assert stamp() != before


def test_one_command_moves_the_log_with_its_erasures(project, postgres, redis_url, monkeypatch):
    online, body = serve(project, redis_url), shown("s", "u", ["c"])
    LiveFeedback(project, redis_url).post(body)
    FeedbackLog(project).erase(["gone"])
    monkeypatch.chdir(project.root)
    monkeypatch.setenv(URL_VARIABLE, postgres.new_log())
    with pytest.raises(SlaterankError, match="run `slaterank move-feedback`"):
        FeedbackLog(project)

    moved = CliRunner().invoke(app, ["move-feedback"], catch_exceptions=False)
    assert moved.output == "Moved 1 reports to PostgreSQL.\n"
    assert not list(project.feedback.glob("log.sqlite*"))
    live = LiveFeedback(project, redis_url)
    assert live.post(body).new == 0
    assert live.post(outcome("s", "u", "c", click=1)).applied
    assert (online.user("u")["user_impressions"], online.user("u")["recent_click"][-1]) == (3, 1)
    assert FeedbackLog(project).erasures().of("gone")
    monkeypatch.delenv(URL_VARIABLE)
    with pytest.raises(SlaterankError, match=f"is in PostgreSQL: set {URL_VARIABLE}"):
        FeedbackLog(project)


def test_a_database_that_another_project_has_is_refused(logs, postgres, monkeypatch):
    ours, theirs = (logs.project(logs.slate("old", "u", 0, {"a": None})) for _ in range(2))
    theirs = Project(theirs.root.rename(theirs.root.with_name("theirs")))
    LiveFeedback(ours, None).post(shown("ours", "u", ["a"]))
    monkeypatch.setenv(URL_VARIABLE, postgres.new_log())
    LiveFeedback(theirs, None).post(shown("theirs", "u", ["a"]))
    monkeypatch.chdir(ours.root)
    with pytest.raises(SlaterankError, match="use an empty one"):
        CliRunner().invoke(app, ["move-feedback"], catch_exceptions=False)
    (ours.feedback / "log.sqlite").unlink()  # it is still there
    with pytest.raises(FeedbackUnavailableError, match="of the project 'theirs'"):
        LiveFeedback(ours, None).post(shown("ours", "u", ["a"]))
    assert logged_slates(theirs) == ["theirs"]


def test_a_malformed_url_is_not_echoed(tmp_path, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, "postgresql://user:secret%zz@127.0.0.1:1/shop")
    with pytest.raises(SlaterankError, match="it is not understood") as raised:
        FeedbackLog(Project(tmp_path)).last_number()
    assert "secret" not in str(raised.value)
