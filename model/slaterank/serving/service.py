"""`slaterank serve`: Redis, the features and TorchServe, started and stopped together."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import joblib
import pyarrow.parquet as pq

from slaterank.columns import ITEM, USER, VISITOR
from slaterank.config.serve import Serve
from slaterank.folder import Project
from slaterank.serving.health import examine
from slaterank.serving.health_server import serve_health
from slaterank.serving.processes import is_listening, require_free
from slaterank.serving.redis_server import RedisServer
from slaterank.serving.releases import Releases
from slaterank.serving.state import PROJECT_VARIABLE, SETTINGS_VARIABLE, State, write_private
from slaterank.serving.torchserve import launch
from slaterank.serving.torchserve.client import FEEDBACK, TorchServe
from slaterank.serving.torchserve.traffic import Traffic
from slaterank.store.redis.connection import URL_VARIABLE, url_file

if TYPE_CHECKING:
    from slaterank.serving.supervisor import Supervisor

LEAST_PATIENCE_S = 30
HEALTH_SECONDS = 2


@dataclass(frozen=True)
class Service:
    version: str
    notes: list[str]  # on which archive was started, and why
    torchserve: TorchServe
    redis_url: str
    supervisor: "Supervisor"


def worker_count(settings: Serve) -> int:
    return settings.workers or int(joblib.cpu_count())


def sample_request(project: Project) -> dict[str, Any]:
    """A request for a user of the live release's logs, with some of the items in them."""
    live = Releases(project).live
    logs = (Project(live.folder) if live else project).history
    batches = pq.ParquetFile(logs).iter_batches(1000, columns=[USER, ITEM])
    logged = next(batches).to_pydict()
    user = next((user for user in logged[USER] if not user.startswith(VISITOR)), "someone")
    candidates = list(dict.fromkeys(logged[ITEM]))[:10]
    return {"user_id": user, "item_ids": candidates, "top_k": 5}


@contextmanager
def run_service(project: Project, settings: Serve, port: int) -> Iterator[Service]:
    """A service that is ready, on the ports from `port` up, until the block ends."""
    state, releases, began = State(project), Releases(project), time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(state.exclusively("serve", "This project is being served already."))
        require_free(range(port, port + launch.PORTS))
        shutil.rmtree(state.service, ignore_errors=True)
        state.service.mkdir(0o700)
        addresses = launch.addresses_at(port, state.service)
        torchserve = TorchServe(addresses, project.root)
        for file in (url_file(project), torchserve.key_file, state.addresses_file):
            stack.callback(file.unlink, missing_ok=True)

        own_redis, redis_url = None, os.environ.get(URL_VARIABLE)
        if not redis_url:
            own_redis = RedisServer(port + launch.REDIS, secrets.token_hex(), state.service)
            stack.callback(own_redis.stop)
            redis_url = own_redis.url
        write_private(url_file(project), redis_url)

        scratch = launch.Scratch(state.service)
        stack.callback(scratch.remove)
        env = {
            URL_VARIABLE: redis_url,
            PROJECT_VARIABLE: str(project.root.resolve()),
            SETTINGS_VARIABLE: settings.model_dump_json(),
        }
        frontend = launch.start_torchserve(project.handlers, port, state.service, scratch.path, env)
        stack.callback(frontend.stop)

        from slaterank.serving.rollout import Rollout  # Feast is imported while Java starts
        from slaterank.serving.supervisor import Supervisor

        traffic = Traffic(torchserve, worker_count(settings))
        rollout = Rollout(project, traffic, redis_url, settings.tolerance)
        frontend.wait_until(lambda: is_listening(port + launch.METRICS), "TorchServe")
        with state.rolling_out():
            notes = rollout.start()
        traffic.wait_for_workers(FEEDBACK)
        write_private(state.addresses_file, addresses.model_dump_json())

        hasty = TorchServe(addresses, project.root, HEALTH_SECONDS)
        stack.enter_context(
            serve_health(
                port + launch.HEALTH,
                lambda: examine(hasty, redis_url, releases.read(), HEALTH_SECONDS),
            )
        )
        patience_s = max(LEAST_PATIENCE_S, 2 * (time.monotonic() - began))
        supervisor = Supervisor(rollout, frontend, own_redis, scratch, patience_s)
        yield Service(str(traffic.version), notes, torchserve, redis_url, supervisor)
