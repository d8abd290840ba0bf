"""The snapshot that a project has in Redis, and how far the feedback log has been applied to it.

Redis itself keeps that record. If it loses data it loses the record too, and what is missing is
written again.
"""

import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from slaterank.features.history import HistoryQueries
from slaterank.folder import Project
from slaterank.store import views
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import ViewRows
from slaterank.store.snapshot import BATCH_ROWS, Snapshot, rows_in_force

_EVENTS_PER_STEP = 50_000
_ORIGIN = "origin"


@contextmanager
def lock(project: Project, name: str) -> Iterator[None]:
    """Exclude other threads and processes. `users` is held briefly; `rebuild` is taken first."""
    project.state.mkdir(exist_ok=True)
    with (project.state / f"{name}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def published(project: Project) -> Snapshot | None:
    """The snapshot that was last materialized. It stays in place while either lock is held."""
    link = _current(project)
    return Snapshot(link.resolve()) if link.exists() else None


def published_queries(project: Project) -> HistoryQueries:
    """Those of that snapshot, or else of the pipeline's last run. It takes no lock."""
    link = _current(project)
    return Snapshot(link if link.exists() else project.root).queries


def publish(project: Project, snapshot: Snapshot) -> Snapshot:
    """Make a copy of the snapshot the one that all live updates continue."""
    current = _current(project)
    folder = current.parent
    copy = snapshot.copy_into(folder / uuid.uuid4().hex, _share)
    (copy.root / _ORIGIN).write_text(snapshot.root.name)
    link = folder / f"{copy.root.name}.link"
    link.symlink_to(copy.root.name)
    link.replace(current)
    for other in set(folder.iterdir()) - {copy.root, current}:
        shutil.rmtree(other, ignore_errors=True)
    return copy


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


@dataclass(frozen=True)
class Publication:
    project: Project
    snapshot: Snapshot
    redis: Keyspace

    @property
    def log(self) -> FeedbackLog:
        return FeedbackLog(self.project.feedback)

    def progress(self) -> dict[str, float]:
        """What `record` has noted, unless Redis has lost it."""
        noted = self.redis.client.hgetall(self._progress_key)
        return {name.decode(): float(value) for name, value in noted.items()}

    def is_complete(self) -> bool:
        return {"started", "finished"} <= self.progress().keys() and self.redis.is_whole()

    def record(self, **progress: float) -> None:
        self.redis.client.hset(self._progress_key, mapping=progress)
        self.redis.client.hset(self.redis.state, "updated_at", time.time())

    def forget(self) -> None:
        self.redis.client.delete(self._progress_key)

    def write_logged(
        self, part: Path, view: str, now: datetime, since: datetime | None, fed: Collection[str]
    ) -> None:
        """Write the rows of a part that came into force, but not over what feedback has added:
        to the users in the log, and to the items that are `fed`."""
        for rows in rows_in_force(part, view, now, since):
            ids = rows[views.key(view)]
            if view == views.USER_HISTORY:
                with lock(self.project, "users"):
                    self._write(view, _without(rows, ids, self.log.known_among(ids.to_pylist())))
            else:
                self._write(view, _without(rows, ids, fed if view == views.ITEM_HISTORY else ()))

    def write_users(self, db: DuckDBPyConnection, users: list[str]) -> None:
        """Recompute users from the logs and all their feedback. The caller holds `users`."""
        for start in range(0, len(users), BATCH_ROWS):
            queries, some = self.snapshot.queries, users[start : start + BATCH_ROWS]
            self.log.load(db, queries.of, "feedback", queries.ranges, some)
            history = self.snapshot.user_history(db, "feedback", self.snapshot.item_profiles)
            self._write(views.USER_HISTORY, history)

    def apply_step(self, db: DuckDBPyConnection, applied: int) -> int:
        """Apply some events after number `applied`; return the last. The caller holds `users`."""
        through = min(self.log.last_number(), applied + _EVENTS_PER_STEP)
        if through > applied:
            self.write_users(db, sorted(self.log.users(applied, through)))
            self.record(applied=through)
        return through

    def write_items(self, db: DuckDBPyConnection, now: datetime) -> set[str]:
        """Bring the items that feedback touches to the last snapshot time, and return them."""
        through, fed = self.log.last_number(), set()
        loaded = self.log.load(
            db, self.snapshot.queries.of, "feedback", self.snapshot.queries.ranges
        )
        if loaded.rows:
            history = self.snapshot.item_history(db, "feedback", now)
            fed = set(history[views.key(views.ITEM_HISTORY)].to_pylist())
            for start in range(0, len(history), BATCH_ROWS):
                self._write(views.ITEM_HISTORY, history.slice(start, BATCH_ROWS))
        db.execute("DROP TABLE feedback")
        self.record(items_through=through, items_at=now.timestamp(), set_aside=loaded.set_aside)
        return fed

    def refresh_items(self, db: DuckDBPyConnection) -> None:
        """`write_items`, if a snapshot time has passed or events have come from before one."""
        progress, now = self.progress(), datetime.now(UTC)
        if "items_at" not in progress:
            return
        before, start = (
            datetime.fromtimestamp(progress["items_at"], UTC),
            self.snapshot.period_start(now),
        )
        if before < start:
            fed = self.write_items(db, now)
            for view in views.ONLINE_VIEWS:
                for part in self.snapshot.parts(view):
                    self.write_logged(part, view, now, before, fed)
        elif self.log.has_late(int(progress["items_through"]), start.timestamp()):
            self.write_items(db, now)

    @property
    def _progress_key(self) -> str:
        return f"{self.redis.project}:progress:{self.snapshot.root.name}"

    def _write(self, view: str, rows: pa.Table) -> None:
        if len(rows):
            ViewRows(self.snapshot.queries.of, view).write(self.redis, rows)


def _without(rows: pa.Table, ids: pa.ChunkedArray, left_out: Collection[str]) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(ids, pa.array(left_out, pa.string()))))
