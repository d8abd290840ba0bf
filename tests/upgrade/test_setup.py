"""`slaterank setup`, in a project of release 0.1."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.project.formats import generated_files
from slaterank.project.upgrade import upgrade

pytestmark = pytest.mark.slow


def contents(*folders):
    """The mode and bytes of all that lies in the folders, links aside."""
    paths = ((top, path) for top in folders for path in (top, *top.rglob("*")))
    return {
        (top.name, path.relative_to(top)): (
            path.stat().st_mode,
            path.is_file() and path.read_bytes(),
        )
        for top, path in paths
        if not path.is_symlink()
    }


def append(path, text):
    path.write_text(path.read_text() + text)


def test_the_record_of_format_1_is_what_the_release_generated(released):
    record = generated_files(1)
    assert record == {name: (released.project.root / name).read_text() for name in record}
    assert len(record) == 8


def test_a_stage_asks_for_setup_which_does_its_work_once(old):
    project = old.project
    assert "run `slaterank setup`" in old("slaterank", "stage", "ingest", status=1)
    assert "from format 1" in old("slaterank", "setup")
    files, before = generated_files(), contents(project.root)
    assert {name: (project.root / name).read_text() for name in files} == files
    assert old("slaterank", "setup") == ""
    assert contents(project.root) == before


def test_the_links_stop_being_outputs_and_nothing_behind_them_changes(old, release):
    lock, behind = old.project.lock_file, [old.project.root.with_name("logs"), release / "model"]
    before, hashes = contents(*behind), lock.read_text().partition("  validate:")[2]
    assert ".slaterank/inputs/" in lock.read_text()
    old("slaterank", "setup")
    ingest, _, later = lock.read_text().partition("  validate:")
    assert "path: .slaterank/" not in ingest
    assert "path: artifacts/ingest" in ingest
    assert later == hashes

    mode = old.project.feedback.stat().st_mode
    log = (old.project.feedback / "log.sqlite").read_bytes()
    old("dvc", "remove", "ingest", "--outs", status=1)  # it removes them, then declines the stage
    assert not old.project.impressions.exists()
    assert contents(*behind) == before
    assert old.project.feedback.stat().st_mode == mode
    assert (old.project.feedback / "log.sqlite").read_bytes() == log


def test_a_users_edits_are_kept(old):
    root = old.project.root
    old("dvc", "stage", "add", "--name", "ship", "--deps", "dist/slaterank.mar", "echo shipped")
    pipeline, command = old.project.pipeline_file, "    cmd: ${stage} ingest\n"
    pipeline.write_text(pipeline.read_text().replace(command, f"{command}    frozen: true\n"))
    append(root / "handlers/config.properties", "job_queue_size=7\n")
    append(root / "feature_repo/definitions.py", "OWN = 1\n")
    append(root / ".gitignore", "secret.env\n")
    edited = (root / "dvc.yaml").read_text()

    said = old("slaterank", "setup")
    with Repo(str(root)) as repo:
        stages = {stage.name: stage for stage in repo.index.stages}
    assert list(stages) == ["links", "watch", *Stage, "ship"]
    assert stages["ingest"].frozen
    assert [out.def_path for out in stages["ingest"].outs] == ["artifacts/ingest"]
    assert "job_queue_size=7\n" in (root / "handlers/config.properties").read_text()
    assert "OWN = 1\n" in (root / "feature_repo/definitions.py").read_text()
    assert "secret.env\n" in (root / ".gitignore").read_text()
    [copy] = (root / ".slaterank/replaced").glob("dvc.yaml.*")
    assert copy.read_text() == edited
    assert copy.name in said


def test_setup_ends_the_same_wherever_it_was_cut_short(old, tmp_path, monkeypatch):
    append(old.project.pipeline_file, "\nartifacts:\n  own: {path: dist/slaterank.mar}\n")
    (old.project.handlers / "log4j2.xml").unlink()

    def upgraded(cut):
        """A copy after a `setup` that died before it replaced that many files, and another."""
        copy = tmp_path / str(cut) / "shop"
        project = Project(shutil.copytree(old.project.root, copy, symlinks=True))
        replaced, cut_short = itertools.count(), False

        def replace(draft, path):
            if next(replaced) == cut:
                raise KeyboardInterrupt
            os.replace(draft, path)  # noqa: PTH105

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            try:
                upgrade(project, print)
            except KeyboardInterrupt:
                cut_short = True
        upgrade(project, print)
        return cut_short, contents(copy)

    _, whole = upgraded(None)
    for cut in itertools.count():
        cut_short, result = upgraded(cut)
        assert result == whole
        if not cut_short:
            break
    assert cut >= 3
