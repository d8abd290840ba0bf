"""What `setup` refuses, and how it carries edits over to a changed file."""

import pytest
from ruamel.yaml import YAML

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.project import upgrade as upgrading
from slaterank.project.formats import FORMAT, check_upgraded, generated_files
from slaterank.project.upgrade import upgrade
from slaterank.project.user_edits import merge

OLD, NEW = generated_files(1)["dvc.yaml"], generated_files()["dvc.yaml"]


@pytest.fixture
def project(make_project):
    return make_project(until=None)


@pytest.mark.parametrize(
    ("name", "old", "user", "new", "merged"),
    [
        ("a.properties", "a=1|b=1|c=1", "a=1|b = 7|c=1|d=7", "a=2|b=2|e=2", "b = 7|d=7|a=2|e=2"),
        ("a.properties", "a=1", "a=1|b: 7", "a=1|# why|b=2", "a=1|b: 7|# why"),
        (".gitignore", "/a|/b", "own|/a|/b", "/a|/c", "own|/a|/c"),
        ("a.py", "from a|x|y", "from a|x|y|own", "from b|x|y", "from b|x|y|own"),
        ("a.py", "from a|x", "from a|own|x", "from b|x", "from b|own|x"),
        ("a.yaml", "a: 1|b: 1", "a: 1|b: 7 # own", "a: 2|b: 1", "a: 2|b: 7 # own"),
        ("a.yaml", "a: 1|b: 1", "a: 7|b: 1", "a: 2|b: 2", "a: 7|b: 2"),
        ("a.yaml", "a: [x, y]", "a: [x, y, own]", "a: [y, z]", "a:|  - y|  - z|  - own"),
    ],
)
def test_both_sides_edits_are_merged_once(name, old, user, new, merged):
    old, user, new, merged = (f"{text}|".replace("|", "\n") for text in (old, user, new, merged))
    assert merge(name, old, user, new) == merged
    assert merge(name, old, merged, new) == merged


def test_an_own_stage_keeps_its_comments():
    own = "  # Mine.\n  ship:\n    cmd: echo  # loudly\n\nmetrics:"
    assert merge("dvc.yaml", OLD, OLD.replace("metrics:", own), NEW) == NEW.replace("metrics:", own)


def test_an_own_stage_outlives_an_anchor_of_ours_and_an_edited_link_is_no_output():
    user = OLD.replace("metrics:", "  ship:\n    cmd: echo\n    outs: [{out: *kept}]\n\nmetrics:")
    user = user.replace("inputs/users: *kept", "inputs/users: {cache: false}")
    stages = YAML(typ="safe").load(merge("dvc.yaml", OLD, user, NEW))["stages"]
    assert stages.pop("ship")["outs"] == [{"out": {"cache": False, "persist": True}}]
    assert stages == YAML(typ="safe").load(NEW)["stages"]


def test_an_edit_that_does_not_fit_is_set_aside_and_named(project, monkeypatch):
    old = {
        "dvc.yaml": OLD,
        "handlers/a.py": "a\n",
        "handlers/gone.py": "a\n",
        "handlers/own.py": "",
    }
    new = {"dvc.yaml": NEW, "handlers/a.py": "b\n"}
    monkeypatch.setattr(upgrading, "generated_files", lambda number=None: old if number else new)
    for name, text in (old | {"handlers/a.py": "own\n", "handlers/own.py": "own\n"}).items():
        (project.root / name).write_text(text)
    (project.handlers / "a.py").chmod(0o600)
    upgrade(project, (said := []).append)

    [copy] = (project.state / "replaced" / "handlers").iterdir()
    assert (copy.read_text(), (project.handlers / "a.py").read_text()) == ("own\n", "b\n")
    assert {path.stat().st_mode & 0o777 for path in (copy, project.handlers / "a.py")} == {0o600}
    assert said[0].startswith("Redo your edits")
    assert copy.name in said[0]
    assert [(project.handlers / name).exists() for name in ("gone.py", "own.py")] == [False, True]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (OLD.replace("metrics:", "  watch: {cmd: echo}\nmetrics:"), "needs the name `watch`"),
        (OLD + "<<<<<<< HEAD\n[", "dvc.yaml is not valid YAML"),
        (NEW.replace(f"format: {FORMAT}", f"format: {FORMAT + 1}"), "upgrade slaterank"),
        ("stages: {other: {cmd: echo}}", "go to a project"),
    ],
    ids=["taken name", "broken", "newer", "not ours"],
)
def test_a_refusal_changes_nothing(tmp_path, pipeline, message):
    (tmp_path / "dvc.yaml").write_text(pipeline)
    with pytest.raises(SlaterankError, match=message):
        upgrade(Project(tmp_path), print)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"dvc.yaml": pipeline}


def test_a_project_with_no_number_is_told_to_run_setup(project):
    project.pipeline_file.write_text(OLD)
    with pytest.raises(SlaterankError, match="run `slaterank setup`"):
        check_upgraded(project)
    upgrade(project, print)
    assert project.pipeline_file.read_text() == NEW
