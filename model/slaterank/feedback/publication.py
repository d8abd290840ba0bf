"""The snapshot that a project has in Redis, and how far the feedback log has been applied to it.

Redis itself keeps that record. If it loses data it loses the record too, and what is missing is
written again.
"""

import fcntl
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from slaterank.config.schema import Schema
from slaterank.features import feast_views, views
from slaterank.features.feedback_log import FeedbackLog
from slaterank.features.redis_store import Keyspace
from slaterank.features.snapshot import BATCH_ROWS, Snapshot, rows_in_force
from slaterank.project import Project

_EVENTS_PER_STEP = 50_000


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


def published_schema(project: Project) -> Schema:
    """The schema of that snapshot, or else of the pipeline's last run. It takes no lock."""
    link = _current(project)
    return Snapshot(link if link.exists() else project.root).queries.of


def publish(project: Project, snapshot: Snapshot) -> Snapshot:
    """Make a copy of the snapshot the one that all live updates continue."""
    current = _current(project)
    folder = current.parent
    copy = snapshot.link_into(folder / uuid.uuid4().hex)
    link = folder / f"{copy.root.name}.link"
    link.symlink_to(copy.root.name)
    link.replace(current)
    for other in set(folder.iterdir()) - {copy.root, current}:
        shutil.rmtree(other, ignore_errors=True)
    return copy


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

    def record(self, **progress: float) -> None:
        self.redis.client.hset(self._progress_key, mapping=progress)
        self.redis.client.hset(self.redis.state, "updated_at", time.time())

    def forget(self) -> None:
        self.redis.client.delete(self._progress_key)

    def write_logged(self, part: Path, view: str, now: datetime, since: datetime | None) -> None:
        """Write the rows of a part that came into force, but not over what feedback has added."""
        for rows in rows_in_force(part, view, now, since):
            if view != views.USER_HISTORY:
                self._write(view, rows)
                continue
            with lock(self.project, "users"):
                live = self.log.known_among(rows[views.key(view)].to_pylist())
                is_live = pc.is_in(rows[views.key(view)], pa.array(live, pa.string()))
                self._write(view, rows.filter(pc.invert(is_live)))

    def write_users(self, db: DuckDBPyConnection, users: list[str]) -> None:
        """Recompute users from the logs and all their feedback. The caller holds `users`."""
        for start in range(0, len(users), BATCH_ROWS):
            self.log.load(
                db, self.snapshot.queries.of, "feedback", users[start : start + BATCH_ROWS]
            )
            history = self.snapshot.user_history(db, "feedback", self.snapshot.item_profiles)
            self._write(views.USER_HISTORY, history)

    def apply_step(self, db: DuckDBPyConnection, applied: int) -> int:
        """Apply some events after number `applied`; return the last. The caller holds `users`."""
        through = min(self.log.last_number(), applied + _EVENTS_PER_STEP)
        if through > applied:
            self.write_users(db, sorted(self.log.users(applied, through)))
            self.record(applied=through)
        return through

    def write_items(self, db: DuckDBPyConnection, now: datetime) -> None:
        """Bring the items that feedback touches to the last snapshot time."""
        through = self.log.last_number()
        if self.log.load(db, self.snapshot.queries.of, "feedback"):
            history = self.snapshot.item_history(db, "feedback", now)
            for start in range(0, len(history), BATCH_ROWS):
                self._write(views.ITEM_HISTORY, history.slice(start, BATCH_ROWS))
        db.execute("DROP TABLE feedback")
        self.record(items_through=through, items_at=now.timestamp())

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
            for view in views.ONLINE_VIEWS:
                for part in self.snapshot.parts(view):
                    self.write_logged(part, view, now, since=before)
        if before < start or self.log.has_late(int(progress["items_through"]), start.timestamp()):
            self.write_items(db, now)

    @property
    def _progress_key(self) -> str:
        return f"{self.redis.project}:progress:{self.snapshot.root.name}"

    def _write(self, view: str, rows: pa.Table) -> None:
        if len(rows):
            self.redis.write(view, feast_views.view_types(self.snapshot.queries.of)[view], rows)
