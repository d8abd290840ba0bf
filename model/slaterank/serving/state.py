"""What a project keeps about its service, under `.slaterank/`, and how commands find it."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from slaterank.config import load_serve
from slaterank.config.schema import Features
from slaterank.config.serve import Addresses
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.serving.torchserve.client import TorchServe

PROJECT_VARIABLE = "SLATERANK_PROJECT"
SETTINGS_VARIABLE = "SLATERANK_SERVE"
TOKEN_VARIABLE = "SLATERANK_TOKEN"
REPLICA_VARIABLE = "SLATERANK_REPLICA"
FOLLOW_SECONDS = 900
SENT = ("context", "candidate")


@dataclass(frozen=True)
class State:
    project: Project
    replica: str = field(default_factory=lambda: os.environ.get(REPLICA_VARIABLE, ""))

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{0,60}", self.replica):
            raise SlaterankError(f"{REPLICA_VARIABLE} must be a short name, such as `one`.")

    @property
    def service(self) -> Path:
        """The working folder of `slaterank serve`: keys, logs and copies of archives."""
        return self.project.state / f"service{self._suffix}"

    @property
    def version_file(self) -> Path:
        """The version that this replica was last seen to serve."""
        return self.service / "version"

    def replicas(self) -> list[State]:
        """All that serve from this folder."""
        names = sorted(
            path.name[len("service-") :] for path in self.project.state.glob("service*/")
        )
        return [state for name in names if (state := State(self.project, name)).is_serving]

    def wait_for(self, version: str) -> None:
        deadline = time.monotonic() + FOLLOW_SECONDS
        while self.is_serving and not (
            self.version_file.exists() and self.version_file.read_text() == version
        ):
            if time.monotonic() > deadline:
                raise SlaterankError(
                    f"The replica {self.replica} has not followed: see {self.service}."
                )
            time.sleep(0.1)

    def serving(self) -> AbstractContextManager[None]:
        refusal = (
            f"This project is being served already. For another replica, set {REPLICA_VARIABLE}."
        )
        return self.exclusively(f"serve{self._suffix}", refusal)

    @property
    def _suffix(self) -> str:
        return f"-{self.replica}" if self.replica else ""

    @property
    def addresses_file(self) -> Path:
        """Written once the service is ready."""
        return self.service / "addresses.json"

    @contextmanager
    def exclusively(self, job: str, refusal: str) -> Iterator[None]:
        """The lock goes with its process, so a crash leaves none behind."""
        lock = self._lock(job)
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            raise SlaterankError(refusal) from None
        try:
            yield
        finally:
            lock.release()

    def rolling_out(self) -> FileLock:
        """Held by whoever changes the releases, or what TorchServe and Redis have of them."""
        return self._lock("rollout")

    @property
    def is_serving(self) -> bool:
        if not self.service.is_dir():
            return False
        try:
            with self._lock(f"serve{self._suffix}").acquire(timeout=0.02, poll_interval=0.01):
                return False
        except Timeout:
            return True

    def torchserve(self, timeout_s: float = 120) -> TorchServe:
        """That of `slaterank serve` if it is running, else the one that `params.yaml` names."""
        if self.is_serving:
            if not self.addresses_file.exists():
                raise SlaterankError("The service is starting: try again once it says it is ready.")
            addresses = Addresses.model_validate_json(self.addresses_file.read_bytes())
        elif named := load_serve(self.project.params_file).torchserve:
            addresses = named
        else:
            raise SlaterankError(
                "No service is running for this project: start `slaterank serve`, "
                "or name your own TorchServe under `serve.torchserve` in params.yaml."
            )
        return TorchServe(addresses, self.project.root, timeout_s)

    def redis_url(self) -> str:
        from slaterank.store.redis.connection import URL_VARIABLE, url_file

        url = url_file(self.project).read_text() if self.is_serving else os.getenv(URL_VARIABLE)
        if not url:
            raise SlaterankError(f"Set {URL_VARIABLE} to the Redis that your TorchServe reads.")
        return url

    def served_names(self) -> set[str]:
        """The features that any version so far took from clients, as in `context.query`."""
        return {f"{side}.{name}" for side in SENT for name in self._names(side)}

    def add_served_names(self, features: Features) -> None:
        for side in SENT:
            names = sorted({*self._names(side), *getattr(features, side)})
            write_private(self._names_file(side), json.dumps(names))

    def _names(self, side: str) -> list[str]:
        file = self._names_file(side)
        return list(json.loads(file.read_bytes())) if file.exists() else []

    def _names_file(self, side: str) -> Path:
        return self.project.state / f"{side}_names.json"

    def _lock(self, job: str) -> FileLock:
        return FileLock(self.project.state / f"{job}.lock")


def write_private(path: Path, text: str) -> None:
    """Readers see all of the file or none, and only its owner can read it."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    draft.write_text(text)
    draft.replace(path)
