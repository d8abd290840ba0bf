"""What the pages on features and feedback show, on a project that the pipeline made."""

import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from slaterank.cli.feedback import app
from slaterank.columns import EVENTS
from slaterank.config import load_params
from slaterank.pipeline.stages import Stage
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.materialize import materialize
from slaterank.store.redis.connection import url_file
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def project(make_project, monkeypatch):
    project = make_project(until=None)
    rerun(project)
    monkeypatch.chdir(project.root)
    monkeypatch.delenv("SLATERANK_REDIS_URL", raising=False)
    return project


def rerun(project):
    for stage in (Stage.INGEST, Stage.FEATURES, Stage.DATASET):
        stage.run(project, load_params(project.params_file))


def serve(project, url):
    materialize(project, Snapshot(project.root), url)
    url_file(project).write_text(url)
    return OnlineFeatures(load_params(project.params_file), url, 1)


def test_plain_feast(project, redis_url):
    [command] = snippets("features.md", "sh")
    env = os.environ | {"PATH": sysconfig.get_path("scripts")}
    listing = subprocess.check_output(shlex.split(command), env=env, text=True)
    assert {"user_profile", "user_history", "item_profile", "item_history", "slate"} <= set(
        listing.split()
    )

    offline, online, write = snippets("features.md", "python")
    names = {}
    exec(offline, names)
    assert list(names["offline"].item_id) == list(names["rows"].item_id)
    assert all(row.item_id in row.slate_items for row in names["offline"].itertuples())

    features = serve(project, redis_url)
    exec(online + write, names)
    user = names["online"].iloc[0]
    assert user.recent_items == SnapshotFeatures(project).user(user.user_id)["recent_items"]
    assert list(features.changed_items())[-1].to_pylist()[-1]["tags"] == ["space"]


def test_feedback_reaches_redis_and_the_next_run(project, redis_url, plain):
    file = project.root / "today.csv"
    file.write_text("slate_id,user_id,item_id,shown_at,clicked\ns0,u17,c,2024-05-01 10:00,yes\n")
    stored = CliRunner().invoke(app, ["feedback", str(file)], catch_exceptions=False).output
    assert stored == "Stored 1 new rows of 1. The service takes them in once it runs.\n"
    features = serve(project, redis_url)
    again = CliRunner().invoke(app, ["feedback", str(file)], catch_exceptions=False).output
    assert again == "Stored 0 new rows of 1. The online features have them.\n"

    before = features.user("u17")["user_impressions"]
    with LiveFeedback(project, redis_url) as live:
        assert all(live.post(body.encode()).applied for body in snippets("feedback.md", "json"))
    user = features.user("u17")
    assert user["user_impressions"] == before + 2
    assert (user["recent_items"][-2:], user["recent_click"][-2:]) == (["a", "b"], [1, 1])

    rerun(project)
    offline, rules = SnapshotFeatures(project).user("u17"), Snapshot(project.root).rules
    assert rules.of_row(offline).entries.tobytes() == rules.of_row(user).entries.tobytes()
    assert plain(offline | {EVENTS: None}) == plain(user | {EVENTS: None})
    sent = pq.read_table(project.impressions, filters=[("item_id", "=", "a")])
    assert sent.select(["device", "label_watch"]).to_pylist() == [
        {"device": "phone", "label_watch": 38.5}
    ]
