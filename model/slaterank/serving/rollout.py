"""Serving, deploying and rolling back: each tries a release, changes the record, and settles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from slaterank.config.rules import Rules
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.ranking.loading import load_archive
from slaterank.ranking.model import SavedModel
from slaterank.ranking.rules import check_defaults
from slaterank.serving.gate import WorseModelError, pass_gate
from slaterank.serving.releases import Release, Releases, digest
from slaterank.serving.state import State
from slaterank.serving.torchserve.traffic import Traffic
from slaterank.store.erasure import scrub
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.materialize import materialize
from slaterank.store.publication import Publication, is_published, published
from slaterank.store.redis.connection import REDIS_ERRORS
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import lacking
from slaterank.store.snapshot import Snapshot

RUNNING = "An experiment is running, so neither arm changes: `slaterank experiment stop` ends it."


@dataclass(frozen=True)
class Rollout:
    """Its methods are called with `State.rolling_out` held."""

    project: Project
    traffic: Traffic
    redis_url: str
    tolerance: float
    rules: Rules = field(default_factory=Rules)  # the defaults, which a new model must fit

    @property
    def releases(self) -> Releases:
        return Releases(self.project)

    def start(self) -> list[str]:
        """Deploy the project's archive if it was never judged, else start the live release."""
        archive, record, notes = self.project.archive, self.releases.read(), []
        try:
            if record.running:
                notes.append(RUNNING)
            elif not (record.live and (not archive.exists() or digest(archive) in record.deployed)):
                version = load_archive(archive).version
                if version not in record.out:
                    return self.deploy(archive)
                notes.append(f"Version {version} was {record.out[version]}, and stays out.")
        except Exception as error:  # half-written files fail in many ways
            if not record.live:
                raise
            notes.append(f"The new archive stays out. {error}")
        self.settle()
        if live := self.releases.live:
            check_defaults(self.rules, Snapshot(live.folder).schema)
        return notes

    def deploy(self, archive: Path, *, force: bool = False) -> list[str]:
        """Make the archive live with the project's current features; return the gate's words."""
        with self.settling():
            if self.releases.read().running:
                return [RUNNING]
            live, (release, notes) = self.releases.live, self.admit(archive, force)
            if live and self.traffic.version == live.version:
                self._provide(live)
            self.materialize(release)
            self.traffic.prepare(release)
            self.releases.write(self.releases.read().with_live(release))
        return notes

    def admit(self, archive: Path, force: bool) -> tuple[Release, list[str]]:
        """Judge the archive, and cut a release that the record does not name yet."""
        model, live, notes = load_archive(archive), self.releases.live, []
        check_defaults(self.rules, model.schema)
        if live and live.version != model.version and not force:
            notes.append(self._judge(live.archive, archive, model))
        elif live and live.version == model.version == self.traffic.version:
            archive = live.archive  # another handler cannot be tried beside this one
        release = self._cut(archive, model, Snapshot(self.project.root))
        if missing := lacking(Snapshot(release.folder).schema, model.schema):
            raise SlaterankError(
                f"The archive needs the feature {missing[0]}, which this project's features "
                "lack: run `dvc repro` to bring the two in step."
            )
        return release, notes

    def roll_back(self) -> str:
        """Go back to the release before the live one, and return its version."""
        if self.releases.read().running:
            raise SlaterankError("An experiment is running: `slaterank experiment stop` ends it.")
        with self.settling():
            live, previous = self.releases.live, self.releases.previous
            record = self.releases.read()
            if not live or not previous:
                raise SlaterankError("There is no earlier version to go back to.")
            if self.traffic.version == previous.version and previous.version in record.out:
                return live.version  # another replica, or a run that was killed, has done the rest
            self._provide(previous)
            self.traffic.prepare(previous)
            self.releases.write(record.with_live(previous).with_out(live.version, "rolled back"))
        return previous.version

    def is_settled(self) -> bool:
        live, featured = self.releases.live, self.releases.featured
        return not (live and featured) or (
            self.traffic.runs_only(live.version)
            and is_published(self.project, Snapshot(featured.folder))
        )

    def settle(self) -> None:
        """Bring TorchServe and Redis into line with the record, from any state."""
        if (live := self.releases.live) and (featured := self.releases.featured):
            self._provide(featured)
            self.traffic.move_to(live)
            if not is_published(self.project, Snapshot(featured.folder)):
                self.materialize(featured)
        self.releases.prune()

    @contextmanager
    def settling(self) -> Iterator[None]:
        self._adopt()
        try:
            yield
        finally:
            self.settle()

    def _judge(self, live: Path, archive: Path, new: SavedModel) -> str:
        record = self.releases.read()
        if (why := record.out.get(new.version, "refused")) != "refused":
            raise SlaterankError(f"Version {new.version} was {why}; `--force` deploys it again.")
        try:
            twins = (load_archive(each, twin=True) for each in (live, archive))
            return pass_gate(self.project, next(twins), next(twins), self.tolerance, new)
        except WorseModelError:
            self.releases.write(record.with_out(new.version, "refused"))
            raise

    def _cut(self, archive: Path, model: SavedModel, features: Snapshot) -> Release:
        release = self.releases.begin(archive, model.version)
        scrub(features.copy_into(release.folder), FeedbackLog(self.project))
        State(self.project).add_served_names(model.schema.features)
        return release

    def _adopt(self) -> None:
        """A TorchServe of the user's own may have been started with a model."""
        if not self.releases.live and (archive := self.traffic.archive):
            features = published(self.project) or Snapshot(self.project.root)
            release = self._cut(archive, load_archive(archive), features)
            self.releases.write(self.releases.read().with_live(release))

    def _provide(self, release: Release) -> None:
        """See that Redis has features that the release can read, be they another release's."""
        current = published(self.project)
        fits = current and not lacking(current.schema, Snapshot(release.folder).schema)
        if not (current and fits and self._is_in_redis(current)):
            self.materialize(release)

    def _is_in_redis(self, snapshot: Snapshot) -> bool:
        try:
            return Publication(
                snapshot, Keyspace(self.redis_url), FeedbackLog(self.project)
            ).is_complete()
        except REDIS_ERRORS:
            return False

    def materialize(self, release: Release) -> None:
        materialize(self.project, Snapshot(release.folder), self.redis_url)
