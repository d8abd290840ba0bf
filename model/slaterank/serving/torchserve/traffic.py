"""Moving a running TorchServe from one version to another, with no failed request."""

import shutil
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from slaterank.errors import SlaterankError
from slaterank.serving.releases import Release
from slaterank.serving.torchserve.client import FEEDBACK, RANKING, TorchServe

BATCH_SIZE = 8
FEEDBACK_BATCH_SIZE = 64
START_SECONDS = 900
DRAIN_SECONDS = 2
PROBE: dict[str, object] = {"exclude_seen": "", "user_id": "probe", "item_ids": ["probe"]}
PROBES = 20


@dataclass(frozen=True)
class Traffic:
    torchserve: TorchServe
    workers: int  # unless a version is live already: then as many as it has
    filtered: Collection[str] = ()  # the attributes of the default filter, which a probe lifts

    @property
    def version(self) -> str | None:
        """The one that takes the traffic."""
        live = self.torchserve.live()
        return live.model_version if live else None

    @property
    def archive(self) -> Path | None:
        live = self.torchserve.live()
        return self.torchserve.model_store / live.model_url if live else None

    def runs_only(self, version: str) -> bool:
        return [each.model_version for each in self.torchserve.versions()] == [version]

    def prepare(self, release: Release) -> None:
        """Have the release's workers give a full answer, beside those that take the traffic."""
        with ExitStack() as undo:
            if self.version != release.version:
                self._unregister(release.version)
                undo.callback(self._unregister, release.version)
            self._start(release)
            self._probe(release.version)
            undo.pop_all()

    def move_to(self, release: Release) -> None:
        """Give it the traffic, and stop all other versions once they are idle."""
        self._start(release)
        served = self.version
        self.torchserve.set_live(RANKING, release.version)
        for other in self.torchserve.versions():
            if other.model_version == served != release.version:
                self._drain(other.model_version)
            if other.model_version != release.version:
                self._unregister(other.model_version)

    def start_feedback(self, *, anew: bool = False) -> None:
        """Register the live archive a second time, once: what takes feedback has no version."""
        live, running = self.torchserve.live(), self.torchserve.live(FEEDBACK)
        if not (live and self.torchserve.addresses.feedback):
            return
        if running and (anew or not running.min_workers):
            self.torchserve.unregister(FEEDBACK, running.model_version)
        if not self.torchserve.live(FEEDBACK):
            self.torchserve.register(FEEDBACK, live.model_url, FEEDBACK_BATCH_SIZE, wait_ms=1)
            self.torchserve.scale(FEEDBACK, live.model_version, 1)

    def wait_for_workers(self, name: str, version: str = "") -> None:
        """A worker that fails to load is started again, so a second process id means failure."""
        deadline = time.monotonic() + START_SECONDS
        first_pids: dict[str, int] = {}
        while found := next(iter(self.torchserve.versions(name, version)), None):
            if found.ready_workers >= found.min_workers:
                return
            started = [worker for worker in found.workers if worker.pid > 0]
            restarted = any(first_pids.setdefault(w.id, w.pid) != w.pid for w in started)
            if restarted or time.monotonic() > deadline:
                log = self.torchserve.key_file.with_name("torchserve.log")
                raise SlaterankError(
                    f"Version {found.model_version} does not start; the cause is in {log}."
                )
            time.sleep(0.1)

    def _start(self, release: Release) -> None:
        live = self.torchserve.live()
        if not self.torchserve.versions(RANKING, release.version):
            name = _file_name(release.version)
            self.torchserve.model_store.mkdir(exist_ok=True)
            shutil.copyfile(release.archive, self.torchserve.model_store / name)
            self.torchserve.register(RANKING, name, BATCH_SIZE)
        if not self.torchserve.versions(RANKING, release.version)[0].min_workers:
            workers = (live and live.min_workers) or self.workers
            self.torchserve.scale(RANKING, release.version, workers)
        self.start_feedback()
        self.wait_for_workers(RANKING, release.version)

    def _probe(self, version: str) -> None:
        for _ in range(PROBES):
            answer = self.torchserve.predict(
                PROBE | {"filter": dict.fromkeys(self.filtered)}, version=version
            )
            if not answer["degraded"] and answer["items"][0]["score"] is not None:
                return
            time.sleep(0.25)
        raise SlaterankError(
            f"Version {version} gives no full answer: check that TorchServe reads the same Redis."
        )

    def _drain(self, version: str) -> None:
        while self.torchserve.versions(RANKING, version)[0].has_queue:
            time.sleep(0.1)
        time.sleep(DRAIN_SECONDS)

    def _unregister(self, version: str) -> None:
        """If it is the first that TorchServe had, feedback may be on its handler too."""
        if not self.torchserve.versions(RANKING, version):
            return
        if self.version == version and self.torchserve.versions(FEEDBACK, version):
            self.torchserve.unregister(FEEDBACK, version)
        self.torchserve.unregister(RANKING, version)
        (self.torchserve.model_store / _file_name(version)).unlink(missing_ok=True)


def _file_name(version: str) -> str:
    return f"{RANKING}-{version}.mar"
