"""Moving a running TorchServe from one version to another, with no failed request."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from slaterank.deploy.state import State
from slaterank.deploy.torchserve import FEEDBACK, RANKING, TorchServe, Version
from slaterank.errors import SlaterankError
from slaterank.features.online import OnlineFeatures, stored_types
from slaterank.features.snapshot import Snapshot, take_snapshot
from slaterank.features.source import FeaturesUnavailableError
from slaterank.feedback.materialize import materialize
from slaterank.feedback.publication import published
from slaterank.ranking.loading import load_archive
from slaterank.ranking.model import SavedModel

BATCH_SIZE = 8
FEEDBACK_BATCH_SIZE = 32
START_SECONDS = 900
DRAIN_SECONDS = 2
PROBE = {"user_id": "probe", "item_ids": ["probe"]}
PROBES = 20


@dataclass(frozen=True)
class Rollout:
    """TorchServe keeps the history: the live version, and the one before it with no workers."""

    state: State
    torchserve: TorchServe
    redis_url: str

    def model_of(self, version: Version) -> SavedModel:
        return load_archive(self.torchserve.model_store / version.model_url)

    def load_features(self, model: SavedModel) -> None:
        """Put the project's current features in Redis, and keep them for a rollback."""
        project = self.state.project
        held = stored_types(Snapshot(project.root).queries.of).items()
        if lacking := stored_types(model.schema).items() - held:
            raise SlaterankError(
                f"The archive needs the feature {min(lacking)[0]}, which this project's features "
                "lack: run `dvc repro` to bring the two in step."
            )
        snapshot = take_snapshot(project, self.state.snapshots / model.version)
        materialize(project, snapshot, self.redis_url)
        self.state.add_context_names(model.schema.features.context)

    def register(self, archive: Path, version: str) -> None:
        """Register a copy, since DVC deletes the original whenever it builds the next one."""
        name = _file_name(version)
        self.torchserve.model_store.mkdir(exist_ok=True)
        shutil.copyfile(archive, self.torchserve.model_store / name)
        self.torchserve.register(RANKING, name, BATCH_SIZE)

    def start_feedback(self) -> None:
        """Register the live archive a second time, once: what takes feedback has no version."""
        live = self.torchserve.live()
        if live and self.torchserve.addresses.feedback and not self.torchserve.live(FEEDBACK):
            self.torchserve.register(FEEDBACK, live.model_url, FEEDBACK_BATCH_SIZE)
            self.torchserve.scale(FEEDBACK, live.model_version, 1)
            self.wait_for_workers(FEEDBACK, live.model_version)

    def deploy(self, archive: Path, model: SavedModel, workers: int) -> None:
        """The version that is live already only gets the project's current features."""
        live = self.torchserve.live()
        if live and live.model_version == model.version:
            self.load_features(model)
            self._probe(model.version)
            return
        with self._restoring_features(live):
            self.load_features(model)
            self._unregister(model.version)
            with ExitStack() as undo:
                undo.callback(self._unregister, model.version)
                self.register(archive, model.version)
                self._switch(model, workers)
                undo.pop_all()
        if live:
            self._retire(live.model_version)
            self._keep_only(model.version, live.model_version)

    def roll_back(self) -> str:
        """Go back to the version before the live one, and return it."""
        live, others = self.torchserve.live(), self.torchserve.standby()
        if not live or not others:
            raise SlaterankError("There is no earlier version to go back to.")
        store = self.torchserve.model_store
        model = self.model_of(min(others, key=lambda v: (store / v.model_url).stat().st_mtime))
        with self._restoring_features(live), ExitStack() as undo:
            undo.callback(self.torchserve.scale, RANKING, model.version, 0)
            self._restore_features(model.version)
            self._switch(model, live.min_workers)
            undo.pop_all()
        self._retire(live.model_version)
        return model.version

    def wait_for_workers(self, name: str, version: str) -> None:
        """A worker that fails to load is started again, so a second process id means failure."""
        deadline = time.monotonic() + START_SECONDS
        first_pids: dict[str, int] = {}
        while True:
            [found] = self.torchserve.versions(name, version)
            if found.ready_workers >= found.min_workers:
                return
            started = [worker for worker in found.workers if worker.pid > 0]
            restarted = any(first_pids.setdefault(w.id, w.pid) != w.pid for w in started)
            if restarted or time.monotonic() > deadline:
                log = self.torchserve.key_file.with_name("torchserve.log")
                raise SlaterankError(f"Version {version} does not start; the cause is in {log}.")
            time.sleep(0.1)

    def _switch(self, model: SavedModel, workers: int) -> None:
        try:
            missing = OnlineFeatures(model.schema, self.redis_url, 5).status().missing
        except FeaturesUnavailableError as error:
            raise SlaterankError(f"Cannot reach {error}") from None
        if missing:
            raise SlaterankError(f"Version {model.version} needs {missing[0]}, which Redis lacks.")
        self.torchserve.scale(RANKING, model.version, workers)
        self.wait_for_workers(RANKING, model.version)
        self._probe(model.version)
        self.torchserve.set_live(RANKING, model.version)

    def _probe(self, version: str) -> None:
        for _ in range(PROBES):
            answer = self.torchserve.predict(PROBE, version=version)
            if not answer["degraded"] and answer["items"][0]["score"] is not None:
                return
            time.sleep(0.25)
        raise SlaterankError(
            f"Version {version} gives no full answer: check that TorchServe reads the same Redis."
        )

    def _retire(self, version: str) -> None:
        """Stop its workers once they have answered what they were already given."""
        while self.torchserve.versions(RANKING, version)[0].has_queue:
            time.sleep(0.1)
        time.sleep(DRAIN_SECONDS)
        self.torchserve.scale(RANKING, version, 0)

    def _unregister(self, version: str) -> None:
        if self.torchserve.versions(RANKING, version):
            self.torchserve.unregister(RANKING, version)
        (self.torchserve.model_store / _file_name(version)).unlink(missing_ok=True)

    def _keep_only(self, *kept: str) -> None:
        for other in self.torchserve.versions():
            if other.model_version not in kept:
                self._unregister(other.model_version)
        for snapshot in self.state.snapshots.iterdir():
            if snapshot.name not in kept:
                shutil.rmtree(snapshot)

    @contextmanager
    def _restoring_features(self, live: Version | None) -> Iterator[None]:
        """If the change fails, give the live version back the features that it had."""
        try:
            yield
        except BaseException:
            if live:
                self._restore_features(live.model_version)
            raise

    def _restore_features(self, version: str) -> None:
        """Under one schema the newer features serve both versions, and they stay."""
        own, current = Snapshot(self.state.snapshots / version), published(self.state.project)
        if own.root.is_dir() and (current is None or current.queries.of != own.queries.of):
            materialize(self.state.project, own, self.redis_url)


def _file_name(version: str) -> str:
    return f"{RANKING}-{version}.mar"
