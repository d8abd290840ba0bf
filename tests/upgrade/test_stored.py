"""The archive, the feedback log and the Redis that the release left, under today's code."""

import json
import stat
import subprocess
from contextlib import contextmanager
from dataclasses import replace

import pandas as pd
import pytest

from slaterank import Ranker

pytestmark = pytest.mark.slow

USERS = ("u17", "u3", "newcomer", "nobody")
LATER = "slate_id,user_id,item_id,shown_at,clicked,device\n{0},newcomer,{0},2024-06-01,yes,phone\n"


@contextmanager
def serving(run, port):
    command = ["slaterank", "serve", "--port", str(port)]
    with subprocess.Popen(
        command, cwd=run.project.root, env=run.env, stdout=subprocess.PIPE, text=True
    ) as service:
        try:
            assert "is ready" in service.stdout.readline()
            yield
        finally:
            service.terminate()


def send(run, name):
    (run.project.root.parent / "later.csv").write_text(LATER.format(name))
    assert "have them" in run("slaterank", "feedback", "../later.csv")


def scores(run):
    answers = {user: json.loads(run("slaterank", "rank", user)) for user in USERS}
    assert not any(answer["degraded"] for answer in answers.values())
    return {(user, i["item_id"]): i["score"] for user in USERS for i in answers[user]["items"]}


def test_they_serve_the_same_scores_after_setup_and_retrain(
    old, release, redis_url, ten_ports, monkeypatch
):
    monkeypatch.setenv("SLATERANK_REDIS_URL", redis_url)
    project, earlier = old.project, replace(old, checkout=release)
    with project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500}\n")
    send_before_serving = project.root.parent / "before.csv"
    send_before_serving.write_text(LATER.format("first"))
    earlier("slaterank", "feedback", send_before_serving)
    with serving(earlier, ten_ports()):
        before = scores(earlier)

    old("slaterank", "setup")
    assert stat.S_IMODE((project.feedback / "log.sqlite").stat().st_mode) == 0o600
    ranker = Ranker.load(project.archive, redis_url)  # on Redis as the release left it
    assert {(u, i.item_id): i.score for u in USERS for i in ranker.rank(u).items} == pytest.approx(
        before
    )
    with serving(old, ten_ports()):
        assert scores(old) == pytest.approx(before)
        send(old, "second")
        rows = len(pd.read_parquet(project.impressions))
        old("dvc", "repro")
        assert len(pd.read_parquet(project.impressions)) == rows + 2
        assert "is live" in old("slaterank", "deploy", "--force")
        assert scores(old) != pytest.approx(before)
        old("slaterank", "rollback")
        assert json.loads(old("slaterank", "rank", "u3"))["model_version"] == ranker.model.version
    assert {"sent", "first", "second"} <= set(pd.read_parquet(project.impressions).slate_id)
