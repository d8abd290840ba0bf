import subprocess
from pathlib import Path

import pytest
from dvc.repo import Repo

from slaterank.cli.main import app
from slaterank.config import load_params
from slaterank.config.news import News
from slaterank.errors import SlaterankError
from slaterank.simulation.logs import write_logs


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
