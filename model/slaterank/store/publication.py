"""The snapshot that a project has in Redis, and how far the feedback log has been applied to it.

Redis itself keeps that record. If it loses data it loses the record too, and what is missing is
written again.
"""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slaterank.folder import Project
from slaterank.store import views
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import ViewRows
from slaterank.store.snapshot import Snapshot

_ORIGIN = "origin"


@contextmanager
def filling(project: Project) -> Iterator[None]:
    """Exclude the other threads and processes that write a whole snapshot."""
    project.state.mkdir(exist_ok=True)
    with (project.state / "rebuild.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def published(project: Project) -> Snapshot | None:
    """The snapshot that was last materialized. It stays in place while `filling` is held."""
    link = _current(project)
    return Snapshot(link.resolve()) if link.exists() else None


def publish(project: Project, snapshot: Snapshot) -> Snapshot:
    """Make a copy of the snapshot the one that all live updates continue."""
    current = _current(project)
    folder = current.parent
    copy = snapshot.copy_into(folder / uuid.uuid4().hex, _share)
    with suppress(FileNotFoundError):
        shutil.copyfile(snapshot.root / _ORIGIN, copy.root / _ORIGIN)
    link = folder / f"{copy.root.name}.link"
    link.symlink_to(copy.root.name)
    link.replace(current)
    for other in set(folder.iterdir()) - {copy.root, current}:
        shutil.rmtree(other, ignore_errors=True)
    return copy


def note_published(project: Project, snapshot: Snapshot) -> None:
    """Only once Redis has all of it, so that what was cut short is done again."""
    (_current(project) / _ORIGIN).write_text(snapshot.root.name)


def is_published(project: Project, snapshot: Snapshot) -> bool:
    try:
        return (_current(project) / _ORIGIN).read_text() == snapshot.root.name
    except FileNotFoundError:
        return False


def _share(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)


def _current(project: Project) -> Path:
    return project.state / "features" / "current"


class Publication:
    """Replicas share one Redis, so it says which snapshot is `current`, and if it is `loaded`."""

    def __init__(self, snapshot: Snapshot, redis: Keyspace, log: FeedbackLog) -> None:
        self.snapshot, self.redis, self.log = snapshot, redis, log
        self.rows = {view: ViewRows(snapshot.schema, view) for view in views.ONLINE_VIEWS}
        self.floor = snapshot.description.through  # the snapshot holds the reports up to here

    def progress(self) -> dict[str, str]:
        """What `record` has noted, unless Redis has lost it."""
        noted = self.redis.client.hgetall(self.redis.progress)
        return {name.decode(): value.decode() for name, value in noted.items()}

    def record(self, **progress: float | str) -> None:
        pipeline = self.redis.client.pipeline(transaction=False)
        pipeline.hset(self.redis.progress, mapping=progress)
        pipeline.hset(self.redis.state, "updated_at", time.time())
        pipeline.execute()

    def is_complete(self) -> bool:
        return self.progress().get("finished") == self.snapshot.name and self.redis.is_whole()
