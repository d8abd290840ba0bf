"""A project that release 0.1 really made, from that release's code in git."""

import io
import os
import shutil
import subprocess
import sysconfig
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from slaterank.folder import Project

RELEASE = "ef6422f"
CHECKOUT = Path(__file__).parents[2]
BIN = Path(sysconfig.get_path("scripts"))
LOGS = """from pathlib import Path
from slaterank.config.news import News
from slaterank.simulation.logs import write_logs
write_logs(News(users=150), Path("../logs"))"""
SETTINGS = [
    "data={impressions: ../logs/impr*.parquet, users: ../logs/users.parquet,"
    " items: ../logs/items.parquet}",
    "model.epochs=1",
    "model.hidden=[32, 16]",
    "tune.trials=0",
]
# The release was for Python 3.13 at most. On 3.14, its frozen heap makes DuckDB abort at exit.
NO_FREEZE = "import gc; gc.freeze = lambda: None"
FEEDBACK = "slate_id,user_id,item_id,shown_at,clicked\nsent,u17,c,2024-05-01 10:00,yes\n"


@dataclass(frozen=True)
class Terminal:
    """Runs the environment's programs in a project, with the slaterank of one checkout."""

    project: Project
    checkout: Path = CHECKOUT

    @property
    def env(self):
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        return os.environ | {"PATH": path, "PYTHONPATH": str(self.checkout / "model")}

    def __call__(self, *command, status=0):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=self.project.root, env=self.env, text=True, **pipes)
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A checkout of the release."""
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=CHECKOUT).returncode:
        pytest.skip(f"git lacks commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    packed = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
    (folder / "model" / "sitecustomize.py").write_text(NO_FREEZE)
    return folder


@pytest.fixture(scope="session")
def released(release, tmp_path_factory):
    """The release's terminal, in its project after feedback and `dvc repro`. Tests share it."""
    home = tmp_path_factory.mktemp("released")
    for name in "logs", "shop":
        (home / name).mkdir()
    run = Terminal(Project(home / "shop"), release)
    run("python", "-c", LOGS)
    run("slaterank", "init", ".", *(f"--set={setting}" for setting in SETTINGS))
    (home / "sent.csv").write_text(FEEDBACK)
    run("slaterank", "feedback", "../sent.csv")
    run("dvc", "repro")
    return run


@pytest.fixture
def old(released, tmp_path_factory):
    """Today's terminal, in a copy of that project and its logs. The links hold at equal depth."""
    home = tmp_path_factory.mktemp("old")
    shutil.copytree(released.project.root.parent, home, symlinks=True, dirs_exist_ok=True)
    return Terminal(Project(home / "shop"))
