"""Deployments under traffic, on a TorchServe and a Redis that are started as the docs show."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from slaterank.ranking.loading import load_archive
from slaterank.serving.torchserve.archive import build_archive

pytestmark = pytest.mark.slow

GUIDE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
OWN_SERVERS = GUIDE.partition("## Your own TorchServe")[2]
CONTEXT = {"device": "phone", "daypart": "evening"}


def documented(language):
    return re.findall(f"```{language}\n(.*?)```", OWN_SERVERS, re.DOTALL)[0]


@pytest.fixture
def plain(site, redis_url, tmp_path_factory):
    def on_free_ports(text):
        return re.sub(r"808(\d)", lambda found: str(site.port + int(found[1])), text)

    config = site.project.handlers / "config.properties"
    config.write_text(on_free_ports(config.read_text()) + "default_workers_per_model=1\n")
    site.env["SLATERANK_SERVE"] = '{"deadline_ms": 500}'
    with site.project.params_file.open("a") as params:
        params.write(on_free_ports(documented("yaml")).removeprefix("serve:\n"))
    scratch = tmp_path_factory.mktemp("t")
    path = f"{Path(sys.executable).parent}:{site.env['PATH']}"
    site.env |= {"SLATERANK_REDIS_URL": redis_url, "TMPDIR": str(scratch), "PATH": path}
    try:
        script = ["sh", "-ec", on_free_ports(documented("sh"))]
        subprocess.run(script, cwd=site.project.root, env=site.env, check=True, timeout=180)
        site.token = site.output("token").strip()
        yield site
    finally:
        frontend = psutil.Process(int((scratch / ".model_server.pid").read_text()))
        for process in [*frontend.children(recursive=True), frontend]:
            process.kill()


def take_outputs(project, source):
    """As `dvc repro` replaces them."""
    for outputs in ("artifacts", "dist"):
        shutil.rmtree(project.root / outputs, ignore_errors=True)
        shutil.copytree(source.root / outputs, project.root / outputs)


@pytest.mark.soak
def test_restarts_and_kills_leave_the_right_release_live(site, successor):
    project = site.project
    site.start()
    first, bad = site.rank(), load_archive(successor.archive).version

    take_outputs(project, successor)
    with subprocess.Popen(
        [sys.executable, "-m", "slaterank", "deploy", "--force"], cwd=project.root
    ) as deploy:
        site.wait_until(lambda: any(v.min_workers for v in site.torchserve.versions(which=bad)))
        deploy.kill()
    assert "no earlier version" in site.refusal("rollback")
    assert site.rank()["items"] == first["items"]

    site.restart()  # which judges the new archive
    assert site.rank()["items"] == first["items"]
    site.output("deploy", "--force")
    for outputs in ("artifacts", "dist"):
        shutil.rmtree(project.root / outputs)
    site.restart()
    assert site.rank()["model_version"] == bad

    take_outputs(project, successor)
    site.output("rollback")
    assert "was rolled back" in site.refusal("deploy")
    site.restart()
    assert site.rank()["items"] == first["items"]
    assert f"previous  {bad}" in site.run("status").stdout


@pytest.mark.soak
def test_a_restart_takes_a_good_new_archive_and_keeps_a_rollback(site, successor, built_project):
    project, first = site.project, load_archive(successor.archive).version
    take_outputs(project, successor)
    site.start()
    take_outputs(project, built_project)
    site.restart()
    assert site.rank()["model_version"] == load_archive(built_project.archive).version

    site.output("rollback")
    site.restart()
    assert site.rank()["model_version"] == first


@pytest.mark.soak
def test_a_restart_does_not_take_a_broken_archive(site):
    site.start()
    project = site.project
    (project.handlers / "handler.py").write_text("raise ValueError")
    build_archive(project.saved_model, project.handlers / "handler.py", project.archive)
    site.restart()
    assert not site.rank()["degraded"]
    assert site.click("slate", "someone", "item").status == 200


def test_no_request_fails_through_deployments(plain, successor, tmp_path):
    project = plain.project
    old, new = (load_archive(each.archive).version for each in (project, successor))
    (tmp_path / "broken.py").write_text("def handle(batch, context):\n    raise ValueError\n")
    build_archive(successor.saved_model, tmp_path / "broken.py", tmp_path / "broken.mar")
    (tmp_path / "corrupt.mar").write_bytes(successor.archive.read_bytes()[:5000])
    assert plain.click("slate", "someone", "item").status == 200

    with plain.traffic(context=CONTEXT) as answers:
        first = plain.rank(context=CONTEXT)
        assert "no earlier version" in plain.refusal("rollback")
        assert "does not load" in plain.refusal("deploy", tmp_path / "corrupt.mar")
        assert "tenure_days" in plain.refusal("deploy", "--force", successor.archive)

        take_outputs(project, successor)
        assert "clearly worse" in plain.refusal("deploy")
        assert "does not start" in plain.refusal("deploy", "--force", tmp_path / "broken.mar")
        assert {answer["model_version"] for answer in answers} == {old}
        assert plain.rank(context=CONTEXT)["items"] == first["items"]

        plain.output("deploy", "--force")
        assert plain.rank()["model_version"] == new
        assert [v.model_version for v in plain.torchserve.versions() if v.workers] == [new]
        assert re.search(f"version +{new}\nprevious +{old}\n", plain.run("status").stdout)

        plain.output("rollback")
        assert plain.rank(context=CONTEXT)["items"] == first["items"]
    assert {answer["model_version"] for answer in answers} == {old, new}
    assert plain.click("later", "someone", "item").status == 200
