"""Projects and a real Redis, for every test."""

import random
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import redis
from filelock import FileLock

from slaterank import SlaterankError
from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.serving.processes import require_free

pytest_plugins = ["tests.sites", "tests.small_logs", "tests.planted"]

TINY = {"data.news.users": 150, "model.epochs": 2, "model.hidden": [32, 16], "tune.trials": 0}
LONGEST = {"operations", "serving", "end_to_end", "upgrade", "training", "store"}


# Great Expectations imports PySpark, which exits if `__main__` has no file, as in xdist's workers.
vars(sys.modules["__main__"]).setdefault("__file__", __file__)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a folder share their costly fixtures, so they run in one process.

    The longest folders start first, so that both processes end together.
    """
    items.sort(key=lambda item: item.path.parent.name not in LONGEST)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session")
def make_project(tmp_path_factory):
    """Make a tiny `news` project and run its stages in this process, up to and with `until`.

    Keys are dotted: `make_project(until="dataset", **{"split.by": "row"})`. None runs no stage.
    """

    def make(until="package", **settings):
        tiny = {k: v for k, v in TINY.items() if k.partition(".")[0] not in settings}
        text = replace_keys(preset_text("news"), tiny | settings)
        project = create_project(tmp_path_factory.mktemp("project"), text)
        stages = list(Stage)
        for stage in stages[: stages.index(until) + 1] if until else []:
            stage.run(project, load_params(project.params_file))
        return project

    return make


@pytest.fixture(scope="session")
def built_project(make_project, tmp_path_factory, worker_id):
    """A project after all its stages, with the re-ranker. Tests share it: copy it to change it."""
    base = tmp_path_factory.getbasetemp()
    link = (base if worker_id == "master" else base.parent) / "built"
    with FileLock(link.with_suffix(".lock")):
        if not link.exists():
            link.symlink_to(make_project(**{"model.rerank.enabled": True}).root)
    return Project(link.resolve())


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def ten_ports():
    """Finds the first of ten, below the range from which the system gives ports to clients."""

    def find():
        while True:
            port = random.SystemRandom().randrange(26_000, 32_000, 10)
            with suppress(SlaterankError):
                require_free(range(port, port + 10))
                return port

    return find


@pytest.fixture
def redis_url(tmp_path_factory, free_port):
    """An empty Redis of this test's own."""
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    folder = tmp_path_factory.mktemp("redis")
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while not _answers(port):
                assert server.poll() is None, "redis-server did not start"
                time.sleep(0.01)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def _answers(port):
    try:
        with redis.Redis.from_url(f"redis://127.0.0.1:{port}") as client:
            return client.ping()
    except redis.ConnectionError:
        return False
