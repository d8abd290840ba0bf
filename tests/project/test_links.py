"""What the real DVC sees through the links to the user's data."""

import shutil

import pytest
from dvc.repo import Repo

from slaterank.config.data import Data
from slaterank.folder import Project
from slaterank.project.presets import preset_text
from slaterank.project.scaffold import create_project
from slaterank.project.wiring.links import link_inputs


def write(path, text="first"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def seen(project):
    """DVC's hash of each link; None for one that leads nowhere."""
    with Repo(str(project.root)) as repo:
        deps = repo.stage.load_one(str(project.pipeline_file), "watch").deps
        links = [dep for dep in deps if dep.def_path.startswith(".slaterank/inputs/")]
        return {link.def_path: link.get_hash().value if link.exists else None for link in links}


@pytest.fixture
def project(tmp_path):
    return create_project(tmp_path / "home" / "project", preset_text("news"))


@pytest.mark.parametrize(
    ("pattern", "first", "matching", "other"),
    [
        ("a.csv", "a.csv", "a.csv", "b.csv"),
        ("logs", "logs/a.csv", "logs/day=2/b.csv", "b.csv"),
        ("logs/*.csv", "logs/a.csv", "logs/b.csv", "logs/notes.txt"),
        ("../*.csv", "../a.csv", "../b.csv", "reports/c.csv"),
        ("../**/*.csv", "../x/a.csv", "../y/z/b.csv", "artifacts/c.csv"),
        ("../d*/p?.csv", "../d1/p1.csv", "../d2/p1.csv", "../e1/p1.csv"),
        ("../days/2026-*", "../days/2026-1/a.csv", "../days/2026-2/a.csv", "../days/2025-1/a.csv"),
        ("../é 1/a b*", "../é 1/a b1", "../é 1/a b2", "../é 1/c"),
        ("../a[1].csv", "../a[1].csv", "../a[1].csv", "../a1.csv"),
        ("../d[1]/*.csv", "../d[1]/a.csv", "../d[1]/b.csv", "../d1/a.csv"),
    ],
)
def test_dvc_sees_what_the_pattern_matches_and_no_more(project, pattern, first, matching, other):
    write(project.root / first)
    link_inputs(project, Data(impressions=pattern))
    before = seen(project)
    assert None not in before.values()

    write(project.root / other)
    assert seen(project) == before
    write(project.root / matching, "changed")
    assert seen(project) != before


def test_dvc_sees_new_feedback_but_not_its_journal(project):
    link_inputs(project, Data())
    before = seen(project)
    write(project.feedback / "log.sqlite-journal")
    assert seen(project) == before
    write(project.feedback / "log.sqlite")
    assert seen(project) != before


def test_a_glob_that_dvc_cannot_follow_reruns_every_time(project, tmp_path):
    write(project.root / "a.csv")
    write(tmp_path / "elsewhere" / "a.csv")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "day").symlink_to(tmp_path / "elsewhere")
    link_inputs(project, Data(impressions="*.csv", users=f"{tmp_path}/logs/*/*.csv"))
    for table in "impressions", "users":
        assert (project.state / "inputs" / table).samefile(project.root / "dvc.lock")


def test_links_hold_when_a_project_moves_to_another_depth(project, tmp_path):
    write(project.root / "logs" / "a.csv")
    write(tmp_path / "users.csv")
    link_inputs(project, Data(impressions="logs", users=str(tmp_path / "users.csv")))
    before = seen(project)
    moved = Project(project.root.rename(tmp_path / "moved"))
    assert seen(moved) == before
    assert (moved.state / "code" / "ingest" / "__init__.py").is_file()


def test_relinking_leaves_the_logs_alone(project):
    write(project.root / "logs" / "a.csv")
    write(project.root / "users.csv")
    link_inputs(project, Data(impressions="logs", users="users.csv"))
    link_inputs(project, Data())
    assert (project.root / "logs" / "a.csv").read_text() == "first"
    assert (project.root / "users.csv").read_text() == "first"


def test_a_copy_of_a_project_watches_its_own_logs(project):
    write(project.root / "logs" / "a.csv")
    link_inputs(project, Data(impressions="logs"))
    copy = Project(shutil.copytree(project.root, project.root.with_name("copy"), symlinks=True))
    write(copy.root / "logs" / "a.csv", "changed")
    assert seen(copy) != seen(project)
