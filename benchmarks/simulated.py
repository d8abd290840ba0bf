"""A simulated project after its `features` stage, and a Redis, for the benchmarks of features."""

import socket
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from slaterank.config import load_params
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.serving.redis_server import RedisServer

VISITS = 3  # of 10 impressions each, which fills the average user's 30 recent items


def apart(function, *arguments):
    """Call a function in a fresh process, which has its memory to itself."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def build(folder, users):
    settings = {"data.news.users": users, "data.news.visits": VISITS}
    project = create_project(folder, replace_keys(preset_text("news"), settings))
    for stage in (Stage.INGEST, Stage.FEATURES):
        stage.run(project, load_params(project.params_file))
    return project


@contextmanager
def project_and_redis(users, scratch):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory(dir=scratch) as folder,
    ):
        project, port = apart(build, Path(folder) / "project", users), listener.getsockname()[1]
        listener.close()
        redis = RedisServer(port, "benchmark", Path(folder))
        try:
            yield project, redis.url
        finally:
            redis.stop()
