"""`slaterank serve`: Redis, the features and TorchServe, started and stopped together."""

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import pyarrow.parquet as pq

from slaterank.columns import ITEM, USER
from slaterank.config.serve import Serve
from slaterank.deploy import servers
from slaterank.deploy.processes import Child, is_listening, require_free
from slaterank.deploy.state import PROJECT_VARIABLE, SETTINGS_VARIABLE, State, write_private
from slaterank.deploy.torchserve import RANKING, TorchServe
from slaterank.errors import SlaterankError
from slaterank.features.connection import URL_VARIABLE, url_file
from slaterank.project import Project
from slaterank.ranking.loading import load_archive


@dataclass(frozen=True)
class Service:
    version: str
    torchserve: TorchServe
    redis_url: str
    frontend: Child
    own_redis: servers.RedisServer | None

    def watch(self) -> Iterator[str]:
        """Keep our own Redis alive, and tell of each restart. The feedback worker refills it."""
        while self.frontend.alive:
            if self.own_redis and self.own_redis.revive():
                yield "Redis had stopped, and was started again."
            time.sleep(0.25)
        raise SlaterankError(f"TorchServe has stopped; see the logs in {self.frontend.log.parent}.")


def worker_count(settings: Serve) -> int:
    return settings.workers or int(joblib.cpu_count())


def sample_request(project: Project) -> dict[str, Any]:
    """A request for a user of the logs, with some of the items in them."""
    batches = pq.ParquetFile(project.impressions).iter_batches(1000, columns=[USER, ITEM])
    logged = next(batches).to_pydict()
    candidates = list(dict.fromkeys(logged[ITEM]))[:10]
    return {"user_id": logged[USER][0], "item_ids": candidates, "top_k": 5}


@contextmanager
def run_service(project: Project, settings: Serve, port: int) -> Iterator[Service]:
    """A service that is ready, on the ports from `port` up, until the block ends."""
    state = State(project)
    model = load_archive(project.archive)
    with ExitStack() as stack:
        stack.enter_context(state.exclusively("serve", "This project is being served already."))
        require_free(range(port, port + servers.PORTS))
        for folder in (state.service, state.snapshots):
            shutil.rmtree(folder, ignore_errors=True)
        state.service.mkdir(0o700)
        addresses = servers.addresses_at(port, state.service)
        torchserve = TorchServe(addresses, project.root)
        for file in (url_file(project), torchserve.key_file, state.addresses_file):
            stack.callback(file.unlink, missing_ok=True)

        own_redis, redis_url = None, os.environ.get(URL_VARIABLE)
        if not redis_url:
            own_redis = servers.RedisServer(
                port + servers.REDIS, secrets.token_hex(), state.service
            )
            stack.callback(own_redis.stop)
            redis_url = own_redis.url
        write_private(url_file(project), redis_url)

        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slaterank-")))
        env = {
            URL_VARIABLE: redis_url,
            PROJECT_VARIABLE: str(project.root.resolve()),
            SETTINGS_VARIABLE: settings.model_dump_json(),
        }
        frontend = servers.start_torchserve(project.handlers, port, state.service, scratch, env)
        stack.callback(frontend.stop)

        from slaterank.deploy.rollout import Rollout  # Feast is imported while Java starts

        rollout = Rollout(state, torchserve, redis_url)
        rollout.load_features(model)
        frontend.wait_until(lambda: is_listening(port + servers.METRICS), "TorchServe")
        rollout.register(project.archive, model.version)
        torchserve.scale(RANKING, model.version, worker_count(settings))
        rollout.start_feedback()
        rollout.wait_for_workers(RANKING, model.version)
        write_private(state.addresses_file, addresses.model_dump_json())
        yield Service(model.version, torchserve, redis_url, frontend, own_redis)
