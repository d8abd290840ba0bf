"""A client for TorchServe's three HTTP APIs."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from slaterank.config.serve import Addresses
from slaterank.errors import SlaterankError

RANKING = "slaterank"
FEEDBACK = "slaterank_feedback"


class RefusedError(SlaterankError):
    """TorchServe, or the handler behind it, answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Worker(msgspec.Struct):
    id: str
    status: str
    pid: int


class Queue(msgspec.Struct, rename="camel"):
    pending_requests: int


class Version(msgspec.Struct, rename="camel"):
    """One registered version of a model."""

    model_version: str
    model_url: str  # the name of its archive in the model store
    min_workers: int
    workers: list[Worker]
    job_queue_status: Queue

    @property
    def ready_workers(self) -> int:
        return sum(worker.status == "READY" for worker in self.workers)

    @property
    def has_queue(self) -> bool:
        """Whether requests wait that its workers will still answer."""
        return self.job_queue_status.pending_requests > 0 and self.ready_workers > 0


class TorchServe:
    def __init__(self, addresses: Addresses, root: Path, timeout_s: float = 120) -> None:
        """Relative paths in `addresses` start from `root`."""
        self.addresses, self._timeout_s = addresses, timeout_s
        self.key_file = root / addresses.key_file
        self.model_store = root / addresses.model_store

    def key(self, kind: str) -> str:
        """The key of the kind `inference`, `management` or `API`."""
        try:
            return str(json.loads(self.key_file.read_bytes())[kind]["key"])
        except OSError, ValueError, KeyError:
            raise SlaterankError(
                f"Cannot read TorchServe's keys from {self.key_file}: check that it is running."
            ) from None

    def rotate_keys(self) -> None:
        for kind in ("inference", "management"):
            self._call("GET", f"{self.addresses.management}/token?type={kind}", "API")

    def predict(self, request: object, model: str = RANKING, version: str = "") -> Any:
        url = f"{self.addresses.inference}/predictions/{model}/{version}".rstrip("/")
        return json.loads(self._call("POST", url, "inference", request))

    def metrics(self) -> str:
        return self._call("GET", f"{self.addresses.metrics}/metrics", None).decode()

    def live(self, model: str = RANKING) -> Version | None:
        """The version that takes the traffic."""
        return next(iter(self.versions(model, "")), None)

    def versions(self, model: str = RANKING, which: str = "all") -> list[Version]:
        try:
            return msgspec.json.decode(self._manage("GET", model, which), type=list[Version])
        except RefusedError as error:
            if error.status != 404:
                raise
            return []

    def register(self, model: str, archive_name: str, batch_size: int, wait_ms: int = 0) -> None:
        """Register with no workers. With no wait, TorchServe batches two requests at most."""
        settings = {"batch_size": batch_size, "max_batch_delay": wait_ms, "initial_workers": 0}
        self._manage("POST", url=archive_name, model_name=model, **settings)

    def scale(self, model: str, version: str, workers: int) -> None:
        """Returns at once: asking TorchServe to wait would freeze its open connections."""
        self._manage("PUT", model, version, min_worker=workers, synchronous="false")

    def set_live(self, model: str, version: str) -> None:
        self._manage("PUT", model, version, "set-default")

    def unregister(self, model: str, version: str) -> None:
        self._manage("DELETE", model, version)

    def _manage(self, method: str, *path: str, **query: object) -> bytes:
        url = "/".join([self.addresses.management, "models", *filter(None, path)])
        return self._call(method, f"{url}?{urlencode(query)}", "management")

    def _call(self, method: str, url: str, key: str | None, body: object = None) -> bytes:
        headers = {"Authorization": f"Bearer {self.key(key)}"} if key else {}
        try:
            response = urllib3.request(
                method, url, json=body, headers=headers, retries=False, timeout=self._timeout_s
            )
        except urllib3.exceptions.HTTPError:
            raise SlaterankError(
                f"TorchServe does not answer at {url.partition('?')[0]}: check that it is running."
            ) from None
        if response.status >= 400:
            raise RefusedError(response.status, _reason(response))
        return response.data


def _reason(response: urllib3.BaseHTTPResponse) -> str:
    """The handler's `error`, or TorchServe's own `message`."""
    try:
        body = response.json()
        return str(body.get("error") or f"TorchServe refused: {body['message']}")
    except ValueError, KeyError:
        return f"TorchServe answered with status {response.status}."
