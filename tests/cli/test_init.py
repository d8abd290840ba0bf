import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dvc.repo import Repo

from slaterank import Ranker
from slaterank.cli.main import app
from slaterank.config import load_params
from slaterank.config.news import News
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.simulation.logs import write_logs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _stand_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments):
    app(["init", *arguments], standalone_mode=False)


def params(folder):
    return load_params(Path(folder, "params.yaml"))


def dvc_settings(folder):
    with Repo(folder) as repo:
        return repo.config["core"]


def test_the_default_is_the_simulated_feed_and_dvc_reports_to_nobody(capsys):
    init("my demo", "--set", "tune.trials=0", "--set", "model.hidden=[8]")
    made = params("my demo")
    assert (made.data.reader, made.tune.trials, made.model.hidden) == ("news", 0, [8])
    assert "cd 'my demo'\n  dvc repro" in capsys.readouterr().out
    settings = dvc_settings("my demo")
    assert (settings["analytics"], settings["check_update"]) == (False, False)


def test_dvc_uses_git_only_where_git_tracks_the_project():
    init("alone")
    subprocess.run(["git", "init", "--quiet", "repository"], check=True)
    Path("repository/.gitignore").write_text("/scratch/\n")
    init("repository/tracked")
    init("repository/scratch/ignored")
    folders = ["alone", "repository/tracked", "repository/scratch/ignored"]
    assert [dvc_settings(folder)["no_scm"] for folder in folders] == [True, False, True]


def test_paths_hold_from_the_project(tmp_path):
    Path("events.jsonl").touch()
    init("a/b", "--preset", "metarank", "--data", "events.jsonl")
    init("c", "--preset", "metarank", "--data", str(tmp_path / "events.jsonl"))
    assert params("a/b").data.impressions == "../../events.jsonl"
    assert params("c").data.impressions == str(tmp_path / "events.jsonl")


def test_own_logs_are_drafted(capsys):
    Path("logs").mkdir()
    write_logs(News(users=40), Path("logs"))
    files = ["--impressions", "logs/impr*.parquet", "--items", "logs/items.parquet"]
    init("shop", *files, "--set", "tune.trials=1")
    made = params("shop")
    assert (made.data.impressions, made.tune.trials) == ("../logs/impr*.parquet", 1)
    assert made.features.item["publisher"] == "category"
    assert "clicked" in [task.column for task in made.tasks.values()]
    assert "publisher" in capsys.readouterr().out


def test_an_incomplete_draft_says_what_to_set_and_still_refuses_a_misspelt_key(capsys):
    Path("odd.csv").write_text("a,b,c\nx,y,z\nu,v,w\n")
    with pytest.raises(SlaterankError, match=r"^params.yaml: `tune.trails` is not a known key"):
        init("odd", "--impressions", "odd.csv", "--set", "tune.trails=1")
    init("odd", "--impressions", "odd.csv")
    assert "data.columns.user" in capsys.readouterr().out.partition("First settle")[2]


def write_reactions(unwanted):
    """The unwanted event is the commonest, and most of it falls on the item `hated`."""
    rng, rows = np.random.default_rng(0), np.arange(2400)
    items = np.concatenate(
        [rng.permutation(["loved", "plain", "dull", "hated"]) for _ in range(600)]
    )
    logs = pd.DataFrame({"slate_id": rows // 4, "user_id": rows // 4 % 40, "item_id": items})
    logs.assign(shown_at=1_700_000_000 + rows // 4 * 600).to_csv("logs.csv", index=False)
    rates = {
        "click": np.where(items == "loved", 0.4, 0.1),
        unwanted: np.where(items == "hated", 0.7, 0.05),
    }
    events = [logs[rng.random(2400) < rate].assign(event_type=kind) for kind, rate in rates.items()]
    pd.concat(events).to_csv("events.csv", index=False)
    return ["--impressions", "logs.csv", "--events", "events.csv"]


def test_the_most_disliked_item_ranks_last(capsys):
    init("q", *write_reactions("dislike"), "--set", "tune.trials=0", "--set", "model.epochs=2")
    assert "`tasks.dislike.score_weight` is -1" in capsys.readouterr().out
    assert list(params("q").tasks) == ["click", "dislike"]
    for stage in Stage:
        stage.run(Project(Path("q").resolve()), params("q"))
    ranked = Ranker.load("q").rank("1", ["dull", "plain", "hated", "loved"]).items
    assert (ranked[0].item_id, ranked[-1].item_id) == ("loved", "hated")


def test_a_sign_is_asked_for_unless_it_is_set(capsys):
    files = write_reactions("swipe")
    init("asked", *files)
    assert "`tasks.swipe.score_weight`" in capsys.readouterr().out.partition("First settle")[2]
    init("told", *files, "--set", "tasks.swipe={column: swipe, kind: binary, score_weight: -2}")
    assert "score_weight" not in capsys.readouterr().out


def test_a_column_that_may_be_an_outcome_is_asked_about_unless_candidates_are_set(capsys):
    files = write_reactions("dislike")
    logs = pd.read_csv("logs.csv")
    logs.assign(x=np.random.default_rng(1).random(len(logs))).to_csv("logs.csv", index=False)
    init("asked", *files)
    assert "{x: number}" in capsys.readouterr().out.partition("First settle")[2]
    assert params("asked").features.candidate == {}
    init("told", *files, "--set", "features.candidate={x: number}")
    assert "First settle" not in capsys.readouterr().out


def test_a_folder_keeps_what_it_holds():
    Path(".gitignore").write_text("secret.env")
    init(".")
    assert {"secret.env", "/artifacts/"} <= set(Path(".gitignore").read_text().splitlines())

    Path("params.yaml").write_text("mine")
    with pytest.raises(SlaterankError, match=r"already holds params\.yaml"):
        init(".")
    assert Path("params.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set model.epocs=3", "`model.epocs` is not a known key"),
        ("--set model.epochs=-1", "`model.epochs`"),
        ("--set model.epochs", "KEY=YAML"),
        ("--set model.hidden=[8,", "not valid YAML"),
        ("--preset metarank", "--data"),
        ("--preset movielens --data absent", "No file matches absent"),
        ("--data .", "--impressions"),
        ("--users users.csv", "--impressions"),
        ("--preset news --impressions a.csv", "leave out --preset"),
        ("--impressions absent.csv", "absent.csv"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(arguments, message):
    with pytest.raises(SlaterankError, match=message):
        init("project", *arguments.split())
    assert list(Path().iterdir()) == []


def test_a_file_in_the_way_is_named():
    Path("taken").touch()
    with pytest.raises(SlaterankError, match="Cannot make a project in taken"):
        init("taken")
