"""Lays a project in a folder."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from dvc.config import Config

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.project.formats import FOLDERS, IGNORE_LISTS
from slaterank.project.presets import ROOT_PROJECT
from slaterank.project.wiring.links import (
    expire_broken_links,
    link_backbone,
    link_code,
    link_command,
)

FILES = ("dvc.yaml", ".dvc/config", ".dvc/.gitignore")
OWNED = ("params.yaml", "dvc.yaml", "dvc.lock", ".dvc", *FOLDERS, "artifacts", "reports", "dist")


def check_vacant(folder: Path) -> None:
    """Refuse a folder where the project, or its stages later, would overwrite something."""
    if taken := [name for name in OWNED if (folder / name).exists()]:
        raise SlaterankError(
            f"{folder} already holds {', '.join(taken)}, which a project would overwrite: "
            "choose another folder."
        )


def create_project(folder: Path, params_text: str) -> Project:
    """The files are put together aside and then moved in, so a failure leaves none behind."""
    check_vacant(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as aside:
            _lay_files(Project(Path(aside)), params_text)
            for entry in Path(aside).iterdir():
                entry.rename(folder / entry.name)
        for name in IGNORE_LISTS:
            _append(folder / name, (ROOT_PROJECT / name).read_bytes())
    except OSError as error:
        raise SlaterankError(
            f"Cannot make a project in {folder} ({error.strerror}): choose another folder."
        ) from None
    project = Project(folder.resolve())
    settle(project)
    return project


def settle(project: Project) -> None:
    """Record what differs between copies: where slaterank lies, and whether git is there."""
    link_command(project)
    link_code(project, Stage)
    link_backbone(project)
    expire_broken_links(project)
    with Config(str(project.root / ".dvc")).edit("local") as config:
        config["core"].pop("no_scm", None)
        if not _in_git(project.root):
            config["core"]["no_scm"] = True


def _lay_files(project: Project, params_text: str) -> None:
    (project.root / ".dvc").mkdir()
    for name in FILES:
        shutil.copyfile(ROOT_PROJECT / name, project.root / name)
    for name in FOLDERS:
        compiled = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT_PROJECT / name, project.root / name, ignore=compiled)
    project.params_file.write_text(params_text, encoding="utf-8")


def _append(path: Path, lines: bytes) -> None:
    with path.open("ab") as file:
        file.write(b"\n" + lines if file.tell() else lines)


def _in_git(folder: Path) -> bool:
    """`git check-ignore` exits with 1 for a path that is in a repository and is not ignored."""
    if not shutil.which("git"):
        return False
    asked = subprocess.run(["git", "check-ignore", "dvc.yaml"], cwd=folder, capture_output=True)
    return asked.returncode == 1
