"""A real service, run by the real commands, and traffic to send it."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest
import urllib3

from slaterank.config import load_params
from slaterank.config.model import Model
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.serving.service import sample_request
from slaterank.serving.state import State
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.objectives import new_objective

COMMAND = [sys.executable, "-m", "slaterank"]
HTTP = urllib3.PoolManager(maxsize=8)


class Site:
    """A copy of a project, with ten free ports, as its user would drive it."""

    def __init__(self, source, folder, port):
        self.project = Project(shutil.copytree(source.root, folder / "my site", symlinks=True))
        self.request = sample_request(self.project)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SLATERANK_")}
        self.port = port
        self.process = self.token = None

    def run(self, *arguments, **env):
        return subprocess.run(
            [*COMMAND, *arguments],
            cwd=self.project.root,
            env=self.env | env,
            capture_output=True,
            text=True,
        )

    def output(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments, **env):
        done = self.run(*arguments, **env)
        assert done.returncode == 1, done.stdout + done.stderr
        progress = ("Starting the service", "materializing")
        [line] = [line for line in done.stderr.splitlines() if not line.startswith(progress)]
        return line

    def start(self):
        command = [*COMMAND, "serve", "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, cwd=self.project.root, env=self.env, stdout=subprocess.PIPE, text=True
        )
        assert "is ready" in self.process.stdout.readline()
        self.token = self.env.get("SLATERANK_TOKEN") or self.torchserve.key("inference")

    def stop(self):
        self.process.terminate()
        self.process.communicate()

    def restart(self):
        self.stop()
        self.start()

    @property
    def torchserve(self):
        return State(self.project).torchserve()

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def redis_process(self):
        return next(p for p in self.processes() if p.name() == "redis-server")

    def post(self, body, model="slaterank", **headers):
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        return HTTP.request(
            "POST",
            f"http://127.0.0.1:{self.port}/predictions/{model}",
            body=body if isinstance(body, bytes) else json.dumps(body),
            headers={"Content-Type": "application/json"} | headers,
            retries=False,
            timeout=60,
        )

    def rank(self, **fields):
        response = self.post(self.request | fields)
        assert response.status == 200, response.data
        return response.json()

    def health(self, path="/health"):
        return HTTP.request("GET", f"http://127.0.0.1:{self.port + 6}{path}", retries=False).status

    def problems(self):
        """What `status` finds wrong, which its exit code must bear out."""
        done = self.run("status")
        found = [line for line in done.stdout.splitlines() if line.startswith("problem")]
        assert done.returncode == bool(found), done.stderr
        return " ".join(found)

    def click(self, slate, user, item):
        event = {"slate_id": slate, "user_id": user, "item_id": item, "outcomes": {"click": 1}}
        return self.post({"events": [event]}, "slaterank_feedback")

    @staticmethod
    def wait_until(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it did not happen"
            time.sleep(0.1)

    @contextmanager
    def traffic(self, failures=0, **fields):
        """Rank from two clients throughout the block, and yield their answers as they come."""
        answers, failed, done = [], [], threading.Event()

        def client():
            while not done.wait(0.02):
                try:
                    answers.append(self.rank(**fields))
                except Exception as error:
                    failed.append(error)

        clients = [threading.Thread(target=client) for _ in range(2)]
        for thread in clients:
            thread.start()
        try:
            self.wait_until(lambda: answers or failed)
            yield answers
            so_far = len(answers)
            self.wait_until(lambda: len(answers) > so_far + 4)
        finally:
            done.set()
            for thread in clients:
                thread.join()
        assert len(failed) <= failures, failed[:3]


@pytest.fixture
def site(built_project, tmp_path, ten_ports):
    """A project with nothing running."""
    site = Site(built_project, tmp_path, ten_ports())
    with site.project.params_file.open("a") as params:
        params.write("\nserve:\n  workers: 1\n  deadline_ms: 500\n")
    yield site
    if site.process:
        site.stop()


@pytest.fixture(scope="session")
def service(built_project, tmp_path_factory, ten_ports):
    """One running service. A test that breaks it waits for it to recover."""
    site = Site(built_project, tmp_path_factory.mktemp("service"), ten_ports())
    with site.project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500, refresh_seconds: 0.2}\n")
    site.start()
    yield site
    site.stop()


@pytest.fixture(scope="session")
def successor(make_project):
    """A model that scores all items alike. It drops a feature, and changes the kind of another."""
    changes = {"features.context": {"device": "category"}, "features.user.tenure_days": "category"}
    project = make_project(until="dataset", **changes)
    params, encoder = load_params(project.params_file), Dataset.load(project.encoded).encoder
    objective = new_objective(encoder.layout, Model(method="baseline", backbone="fm")).eval()
    objective.network.heads.slope.zero_()
    export(Checkpoint(encoder, objective), None, params.as_schema, project.saved_model)
    Stage.PACKAGE.run(project, params)
    return project
