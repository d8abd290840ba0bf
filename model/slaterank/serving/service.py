"""`slaterank serve`: Redis, the features and TorchServe, started and stopped together."""

import os
import re
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import joblib
import pyarrow.parquet as pq

from slaterank.columns import ITEM, USER, VISITOR
from slaterank.config.serve import Serve
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.serving.health import Health, examine
from slaterank.serving.health_server import serve_health
from slaterank.serving.processes import HOST, Child, is_listening, require_free
from slaterank.serving.redis_server import RedisServer
from slaterank.serving.releases import Releases
from slaterank.serving.state import (
    PROJECT_VARIABLE,
    SETTINGS_VARIABLE,
    TOKEN_VARIABLE,
    State,
    write_private,
)
from slaterank.serving.torchserve import launch
from slaterank.serving.torchserve.client import FEEDBACK, RANKING, TorchServe
from slaterank.serving.torchserve.traffic import Traffic
from slaterank.store.redis.connection import URL_VARIABLE, url_file

if TYPE_CHECKING:
    from slaterank.serving.supervisor import Supervisor

LEAST_PATIENCE_S = 30
HEALTH_SECONDS = 2
IDLE_SECONDS = 0.5


@dataclass(frozen=True)
class Service:
    version: str
    notes: list[str]  # on which archive was started, and why
    address: str
    torchserve: TorchServe
    supervisor: Supervisor
    drain: Callable[[], None]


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
def run_service(
    project: Project, settings: Serve, port: int, host: str | None = None
) -> Iterator[Service]:
    """A service that is ready, on the ports from `port` up, until the block ends."""
    state, releases, began = State(project), Releases(project), time.monotonic()
    has_door, host = _needs_door(state, host), host or HOST
    with ExitStack() as stack:
        stack.enter_context(state.serving())
        require_free(range(port, port + launch.PORTS))
        require_free([port, port + launch.HEALTH], host)
        shutil.rmtree(state.service, ignore_errors=True)
        state.service.mkdir(0o700)
        addresses = launch.addresses_at(port, state.service, has_door)
        torchserve = TorchServe(addresses, project.root)
        for file in (torchserve.key_file, state.addresses_file):
            stack.callback(file.unlink, missing_ok=True)
        stack.callback(_forget_redis, state)

        own_redis, redis_url = None, os.environ.get(URL_VARIABLE)
        if not redis_url:
            own_redis = RedisServer(port + launch.REDIS, secrets.token_hex(), state.service)
            stack.callback(own_redis.stop)
            redis_url = own_redis.url
        with state.rolling_out():
            write_private(url_file(project), redis_url)

        scratch = launch.Scratch(state.service)
        stack.callback(scratch.remove)
        env = {
            URL_VARIABLE: redis_url,
            PROJECT_VARIABLE: str(project.root.resolve()),
            SETTINGS_VARIABLE: settings.model_dump_json(),
        }
        frontend = launch.start_torchserve(project.handlers, port, addresses, scratch.path, env)
        stack.callback(frontend.stop)

        from slaterank.serving.rollout import Rollout  # Feast is imported while Java starts
        from slaterank.serving.supervisor import Supervisor

        traffic = Traffic(torchserve, worker_count(settings), settings.default_rules.filter or ())
        rollout = Rollout(project, traffic, redis_url, settings.tolerance, settings.default_rules)
        frontend.wait_until(lambda: is_listening(port + launch.METRICS), "TorchServe")
        with state.rolling_out():
            notes = rollout.start()
        traffic.wait_for_workers(FEEDBACK)
        children = {"TorchServe": frontend}
        if has_door:
            door = children["The proxy"] = _open_door(host, port, torchserve)
            stack.callback(door.stop)
        write_private(state.addresses_file, addresses.model_dump_json())

        hasty, leaving = TorchServe(addresses, project.root, HEALTH_SECONDS), threading.Event()

        def health() -> Health:
            if leaving.is_set():
                return Health(problems=["The service is stopping."])
            return examine(hasty, redis_url, releases.read(), HEALTH_SECONDS)

        def drain() -> None:
            leaving.set()
            _wait_until_idle(hasty, settings.drain_seconds)
            if has_door:
                door.ask_to_stop(LEAST_PATIENCE_S)

        stack.enter_context(serve_health((host, port + launch.HEALTH), health, hasty.metrics))
        patience_s = max(LEAST_PATIENCE_S, 2 * (time.monotonic() - began))
        supervisor = Supervisor(rollout, children, own_redis, scratch, patience_s)
        address = f"http://{host}:{port}"
        yield Service(str(traffic.version), notes, address, torchserve, supervisor, drain)


def _forget_redis(state: State) -> None:
    if state.replicas() == [state]:
        url_file(state.project).unlink(missing_ok=True)


def _needs_door(state: State, host: str | None) -> bool:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise SlaterankError(f"{TOKEN_VARIABLE} must be 16 or more letters, digits or signs.")
    if (
        (state.replica or state.replicas())
        and not os.environ.get(URL_VARIABLE)
        and not state.is_serving
    ):
        raise SlaterankError(f"Replicas share one Redis: set {URL_VARIABLE}.")
    return bool(host or token or state.replica)


def _open_door(host: str, port: int, torchserve: TorchServe) -> Child:
    arguments = host, str(port), torchserve.addresses.inference, torchserve.key_file.resolve()
    log = torchserve.key_file.with_name("door.log")
    door = Child([sys.executable, "-m", "slaterank.serving.door", *arguments], log)
    door.wait_until(lambda: is_listening(port, HOST if host == "0.0.0.0" else host), "The proxy")
    return door


def _wait_until_idle(torchserve: TorchServe, seconds: float) -> None:
    """Until no request has come for a while, as when a load balancer has seen that it stops."""
    deadline, before = time.monotonic() + seconds, None
    with suppress(SlaterankError):
        while time.monotonic() < deadline:
            counts = re.findall(r"(?m)^ts_inference_requests_total.*", torchserve.metrics())
            if counts == before and not any(
                v.has_queue for m in (RANKING, FEEDBACK) for v in torchserve.versions(m)
            ):
                return
            before = counts
            time.sleep(IDLE_SECONDS)
