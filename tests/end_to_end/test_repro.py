"""One real `dvc repro`, from the wheel, on tiny simulated logs that lie beside the project."""

import json
import os
import subprocess
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from slaterank import Ranker
from slaterank.config.news import News
from slaterank.pipeline.stages import Stage
from slaterank.simulation.logs import write_logs

pytestmark = pytest.mark.slow

BIN = Path(sysconfig.get_path("scripts"))
SETTINGS = [
    "data={impressions: ../impressions*.parquet, users: ../users.parquet, items: ../items.parquet}",
    "model.epochs=1",
    "tune.trials=1",
]


class Terminal:
    """Commands in a project folder, with the environment's programs not on PATH."""

    def __init__(self, folder, installed):
        self.folder = folder
        self.env = os.environ | {"PATH": os.defpath, "PYTHONPATH": str(installed)}

    def start(self, program, *arguments):
        command = [program if program == "git" else BIN / program, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return psutil.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def __call__(self, *command):
        with self.start(*command) as process:
            output = process.stdout.read()
        assert process.returncode == 0, output
        return output

    def stale_stages(self):
        return set(json.loads(self("dvc", "status", "--json")))


def kill_in_stage(terminal, stage):
    with terminal.start("dvc", "repro") as dvc:
        assert any(line.endswith(f"slaterank stage {stage}\n") for line in dvc.stdout)
        while not (terminal.folder / "artifacts" / stage).exists():
            with suppress(psutil.TimeoutExpired):
                pytest.fail(f"dvc ended with status {dvc.wait(0.05)}")
        for process in [dvc, *dvc.children(recursive=True)]:
            process.kill()


@contextmanager
def edited(path, change):
    original = path.read_text()
    path.write_text(change(original))
    try:
        yield
    finally:
        path.write_text(original)


def logs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.parquet")}


@pytest.fixture(scope="module")
def run(installed, tmp_path_factory):
    """A terminal in a project whose `dvc repro` was killed, and then completed."""
    home = tmp_path_factory.mktemp("home of a team")
    write_logs(News(users=150), home)
    before = logs(home)
    terminal = Terminal(home / "shop[1]", installed)
    terminal.folder.mkdir()
    terminal("git", "init", "--quiet")
    terminal("git", "config", "user.name", "Test")
    terminal("git", "config", "user.email", "test@example.com")
    terminal("slaterank", "init", ".", *(f"--set={setting}" for setting in SETTINGS))
    terminal("git", "add", ".")
    terminal("git", "commit", "--message", "Start")
    terminal("dvc", "repro", "features")
    for path in terminal.folder.glob("artifacts/*/**/*.parquet"):  # what the name matches as a glob
        decoy = home / "shop1" / path.relative_to(terminal.folder)
        decoy.parent.mkdir(parents=True, exist_ok=True)
        decoy.write_text("another project's")
    kill_in_stage(terminal, Stage.DATASET)
    terminal("dvc", "repro")
    assert logs(home) == before
    return terminal


def test_the_pipeline_completes_after_a_kill_and_then_does_nothing(run):
    assert (run.folder / "dist" / "slaterank.mar").stat().st_size > 0
    assert "Running stage" not in run("dvc", "repro")


def test_git_sees_only_the_lock_file_and_it_names_no_place(run, installed):
    assert run("git", "status", "--porcelain") == "?? dvc.lock\n"
    assert str(installed.parent) not in (run.folder / "dvc.lock").read_text()
    assert (run.folder / ".slaterank/code/train").samefile(installed / "slaterank")


def test_metrics_plots_and_the_graph_show(run):
    metrics = json.loads(run("dvc", "metrics", "show", "--json"))[""]["data"]
    assert 0 < metrics["reports/metrics.json"]["data"]["test"]["click"]["auc"] < 1
    plots = json.loads(run("dvc", "plots", "show", "--json"))
    assert set(plots["data"]) == {"learning curve", "tuning", "calibration"}
    assert "errors" not in plots
    assert '"tune" -> "train"' in run("dvc", "dag", "--dot")


def test_a_change_of_parameter_reruns_the_stages_that_read_it(run):
    with edited(run.folder / "params.yaml", lambda text: text.replace("trials: 1", "trials: 2")):
        assert run.stale_stages() == {"tune"}


@pytest.mark.parametrize(
    ("module", "stages"),
    [("ingest/files/movielens.py", {"ingest"}), ("evaluation/pages/report.py", {"evaluate"})],
)
def test_a_change_of_code_reruns_the_stages_that_import_it(run, installed, module, stages):
    with edited(installed / "slaterank" / module, lambda text: text + "\n"):
        assert run.stale_stages() == stages


def test_a_new_log_file_is_seen(run):
    new = run.folder.parent / "impressions-2.parquet"
    new.write_bytes(b"new")
    stale = run.stale_stages()
    new.unlink()
    assert stale == {"watch"}


def test_a_clone_needs_no_preparation(run, installed):
    run("git", "clone", "--quiet", ".", "../clone")
    clone = Terminal(run.folder.with_name("clone"), installed)
    clone.env["PATH"] += f"{os.pathsep}{BIN}"
    clone("dvc", "repro", "ingest")
    ingested = Path("artifacts", "ingest", "impressions.parquet")
    assert (clone.folder / ingested).read_bytes() == (run.folder / ingested).read_bytes()


def test_an_experiment_sets_a_parameter(run):
    run("dvc", "exp", "run", "tune", "--set-param", "tune.trials=0", "--name", "untuned")
    assert json.loads((run.folder / "artifacts" / "tune" / "trials.json").read_text()) == []
    assert "untuned" in run("dvc", "exp", "list")


@pytest.mark.soak
def test_a_teams_own_backbone_is_tuned_served_and_watched(run):
    manual = Path(__file__).parents[2] / "docs" / "method.md"
    code = run.folder / "my_nets.py"
    code.write_text(manual.read_text().partition("```python\n")[2].partition("```")[0])
    with edited(run.folder / "params.yaml", lambda t: t.replace("wide_deep  ", "my_nets:Gated  ")):
        run("dvc", "repro", "--single-item", "tune", "train")
        assert (
            "my_nets:Gated" in (run.folder / "artifacts/train/checkpoint/settings.json").read_text()
        )
        assert len(Ranker.load(run.folder).rank("u1", top_k=3).items) == 3
        with edited(code, lambda text: text + "\n"):
            assert {"tune", "train"} <= run.stale_stages()
    assert "It is served as it was trained." in run("slaterank", "check-backbone", "my_nets:Gated")
