"""The real DVC, as far as `ingest`, in a project `shop[1]/` whose logs lie beside it."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

import slaterank
from slaterank.config.schema import Schema
from slaterank.project.presets import ROOT_PROJECT
from slaterank.project.scaffold import create_project

pytestmark = pytest.mark.slow

BIN = Path(sysconfig.get_path("scripts"))
HEADER = "slate_id,user_id,item_id,shown_at,clicked\n"
PARAMS = """
data:
  impressions: ../logs[1]/*.csv
  columns: {slate: slate_id, user: user_id, item: item_id, time: shown_at}
features: {}
tasks: {click: {column: clicked, kind: binary}}
split: {by: time}
"""


def rows(*slates):
    return "".join(f"s{n},u{n % 3},i{n % 5},2024-05-01 10:{n:02},{n % 2}\n" for n in slates)


class Shop:
    """Its commands run from a copy of the package, with the environment not on PATH."""

    def __init__(self, home):
        self.code = home / "installed" / "slaterank"
        shutil.copytree(Path(slaterank.__file__).parent, self.code)
        self.project = create_project(home / "shop[1]", PARAMS)
        packed = self.code / "project" / "templates" / "project"
        shutil.rmtree(packed, ignore_errors=True)
        shutil.copytree(self.project.root, packed, ignore=shutil.ignore_patterns(".slaterank"))
        self.env = os.environ | {"PATH": os.defpath, "PYTHONPATH": str(self.code.parent)}
        self.log = home / "logs[1]" / "a.csv"
        for log, slates in (self.log, range(30)), (home / "logs1" / "a.csv", range(20)):
            log.parent.mkdir()
            log.write_text(HEADER + rows(*slates))

    def __call__(self, program, *arguments, check=True):
        command = [program if program == "git" else BIN / program, *arguments]
        done = subprocess.run(
            command, cwd=self.project.root, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def ran(self):
        lines = self("dvc", "repro", "ingest").splitlines()
        return [line.split("'")[1] for line in lines if line.startswith("Running stage")]

    def slates(self):
        return pq.read_metadata(self.project.impressions).num_rows

    def post(self, *slates):
        (self.log.parent.parent / "sent.csv").write_text(HEADER + rows(*slates))
        self("slaterank", "feedback", "../sent.csv")

    def edit(self, name, old, new):
        text = (self.project.root / name).read_text()
        assert old in text
        (self.project.root / name).write_text(text.replace(old, new))


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def test_every_change_is_read_and_no_change_runs_nothing(shop):
    assert (shop.ran(), shop.slates()) == (["links", "watch", "ingest"], 30)
    assert shop.ran() == []
    shop.post(40)
    assert (shop.ran(), shop.slates()) == (["watch", "ingest"], 31)

    before = shop.log.stat()
    twin = shop.log.with_name("twin")
    twin.write_text(shop.log.read_text().replace("s29,", "t29,"))
    os.utime(twin, ns=(before.st_atime_ns, before.st_mtime_ns))
    twin.replace(shop.log)
    assert shop.ran() == ["watch", "ingest"]


@pytest.mark.soak
def test_a_row_that_arrives_while_ingest_runs_is_read_next_time(shop):
    """It is appended at the worst moment: once the logs are read, and before DVC hashes them."""
    late = shop.project.root / "late.csv"
    late.write_text(rows(40))
    append = f"cat late.csv >> '{shop.log}' && true > late.csv"
    shop.edit("dvc.yaml", "${stage} ingest", f"${{stage}} ingest && {append}")
    shop.ran()
    assert shop.slates() == 30
    shop.ran()
    assert shop.slates() == 31
    assert shop.ran() == []


@pytest.mark.soak
def test_logs_that_dvc_cannot_watch_are_read_only_when_they_change(shop):
    shop.edit("params.yaml", "../logs[1]/*.csv", "'*.csv'")
    log = shop.log.rename(shop.project.root / "a.csv")
    shop.ran()
    assert shop.ran() == ["watch"]
    log.with_name("b.csv").write_text(HEADER + rows(40))
    assert (shop.ran(), shop.slates()) == (["watch", "ingest"], 31)


def test_setup_mends_links_that_a_copy_left_out(shop):
    shop.ran()
    (shop.project.state / "inputs" / "impressions").unlink()
    shop("slaterank", "setup")
    assert shop.ran() == ["links"]


def test_removing_outputs_touches_nothing_of_the_users(shop):
    shop.post(40)
    shop.ran()
    folders = shop.log.parent, shop.project.feedback, shop.code

    def state():
        paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
        return {path: path.stat().st_mode for path in paths if "__pycache__" not in path.parts}

    before = state()
    with Repo(str(shop.project.root)) as repo:
        outs = [Path(out.fs_path) for out in repo.index.outs]
    assert [path for out in outs for path in (out, *out.rglob("*")) if path.is_symlink()] == []
    for stage in "ingest", "watch", "links":  # DVC removes the outputs, then declines the stage
        shop("dvc", "remove", "--outs", stage, check=False)
    assert not shop.project.impressions.exists()
    assert state() == before


@pytest.mark.parametrize("queued", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_an_experiment_in_a_copy_reads_the_rows_of_the_workspace(shop, queued):
    shop("git", "init", "--quiet")
    shop("git", "config", "user.name", "Test")
    shop("git", "config", "user.email", "test@example.com")
    shop("slaterank", "setup")
    shop.post(40)
    shop("git", "add", ".")
    shop("git", "commit", "--message", "Start")
    shop("dvc", "exp", "run", "ingest", "--name", "aside", "--queue" if queued else "--temp")
    if queued:  # its worker, in the foreground, ends once the queue is empty
        shop.env["PATH"] += f"{os.pathsep}{BIN}"
        shop("dvc", "exp", "queue-worker", "test@localhost")
    assert not shop.project.impressions.exists()

    shop.ran()
    assert shop.slates() == 31
    [ref] = shop("git", "for-each-ref", "--format=%(refname)", "refs/exps/*/*/aside").split()
    assert shop("git", "show", f"{ref}:dvc.lock") == shop.project.lock_file.read_text()


def test_a_stage_that_saves_the_schema_reruns_when_any_of_it_changes():
    """A change of `features.rules_only` leaves the training set as it was."""
    stages = YAML(typ="safe").load(ROOT_PROJECT / "dvc.yaml")["stages"]
    assert set(Schema.model_fields) <= {*stages["train"]["params"]} & {
        *stages["features"]["params"]
    }
