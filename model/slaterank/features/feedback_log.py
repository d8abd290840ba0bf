"""The durable log of feedback, and the one rule that merges it with logged impressions."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import identifier, literal
from slaterank.errors import SlaterankError
from slaterank.project import Project

FORMAT = 1
_PAGE = 100_000  # rows per read: a reader holds up the writer, so it never stays long
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS events (
        number INTEGER PRIMARY KEY, user_id TEXT NOT NULL, digest INTEGER NOT NULL,
        known_at REAL NOT NULL, event TEXT NOT NULL, UNIQUE (user_id, digest)
    );
    PRAGMA user_version = {FORMAT};
"""
_SQL_TYPES = {"category": "VARCHAR", "categories": "VARCHAR[]", "number": "DOUBLE"}


@dataclass(frozen=True)
class FeedbackLog:
    """An append-only SQLite file. Events are numbered from 1 and kept as JSON, so that the log
    outlives a change of the features or tasks. Its bytes change only when an event is added."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / "log.sqlite"

    def append(self, db: DuckDBPyConnection, rows: pa.Table) -> int:
        """Put feedback rows on disk, all or none, and return how many were not there yet.

        A row with no time happened now. It is known by what was sent, so a retry is a repeat.
        """
        now = f"{literal(datetime.now(UTC).isoformat())}::TIMESTAMPTZ"
        events = db.from_arrow(rows).query(
            "sent",
            f"""SELECT user_id, (md5_number_lower(to_json(given)::VARCHAR) >> 1)::BIGINT,
                    epoch(coalesce(known_at::TIMESTAMPTZ, {now})),
                    CASE WHEN known_at IS NULL
                        THEN to_json(struct_update(given, shown_at := {now}, known_at := {now}))
                        ELSE to_json(given) END::VARCHAR
                FROM sent AS given""",
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._open() as log:
            insert = "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?)"
            return log.executemany(insert, events.fetchall()).rowcount

    def last_number(self) -> int:
        return next((n for (n,) in self._select("SELECT max(number) FROM events") if n), 0)

    def users(self, after: int, through: int) -> list[str]:
        """The users of a range of events."""
        query = "SELECT DISTINCT user_id FROM events WHERE number > ? AND number <= ?"
        return [user for (user,) in self._select(query, after, through)]

    def has_late(self, after: int, time: float) -> bool:
        """Whether an event after a number happened before a time, in seconds since the epoch."""
        query = "SELECT 1 FROM events WHERE number > ? AND known_at < ? LIMIT 1"
        return bool(self._select(query, after, time))

    def known_among(self, users: Collection[str]) -> list[str]:
        """Those of the users who have events."""
        query = "SELECT value FROM json_each(?) WHERE value IN (SELECT user_id FROM events)"
        return [user for (user,) in self._select(query, _as_json(users))]

    def load(
        self,
        db: DuckDBPyConnection,
        schema: Schema,
        table: str,
        users: Collection[str] | None = None,
    ) -> int:
        """Create `table` of the feedback rows of some users or of all; return how many it has."""
        create_feedback_table(db, schema, table)
        shape = literal(msgspec.json.encode(_row_types(schema)).decode())
        count = 0
        for page in self._pages(users):
            events = pa.table({"event": pa.array([event for (event,) in page], pa.string())})
            db.from_arrow(events).project(f"unnest(from_json(event, {shape}))").insert_into(table)
            count += len(page)
        return count

    def _pages(self, users: Collection[str] | None) -> Iterator[list[tuple[Any, ...]]]:
        if users is not None:
            query = "SELECT event FROM events WHERE user_id IN (SELECT value FROM json_each(?))"
            yield self._select(query, _as_json(users))
            return
        for start in range(0, self.last_number(), _PAGE):
            query = "SELECT event FROM events WHERE number > ? AND number <= ?"
            yield self._select(query, start, start + _PAGE)

    def _select(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        if not self.path.exists():
            return []
        with self._open() as log:
            return log.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60)) as log, log:
            log.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL")
            (version,) = log.execute("PRAGMA user_version").fetchone()
            if version == 0:
                log.executescript(_TABLES)
            elif version != FORMAT:
                raise SlaterankError(
                    f"{self.path} has format {version}, and this slaterank reads format {FORMAT}: "
                    "upgrade slaterank."
                )
            yield log


def create_feedback_table(db: DuckDBPyConnection, schema: Schema, table: str) -> None:
    """An empty table with the columns of feedback rows."""
    declared = (f"{identifier(name)} {kind}" for name, kind in _row_types(schema).items())
    db.execute(f"CREATE OR REPLACE TEMP TABLE {table} ({', '.join(declared)})")


def merged(schema: Schema, logged: str, feedback: str) -> str:
    """SQL for the impressions of the relation `logged` once `feedback` is taken in.

    The result depends on neither the order nor the repeats of feedback rows, nor on whether
    `logged` already holds some of them. An impression keeps the highest value of each outcome.
    A slate was shown at its earliest time and is known at its latest. Logged positions stand
    unless the feedback places the whole slate.
    """
    context = [identifier(feature.column) for feature in schema.attributes["context"]]
    outcomes = [columns.label(task) for task in schema.tasks]
    observed = [
        f"CASE WHEN {columns.label(task.given)} = 1 THEN {label} END AS {label}"
        if task.given
        else label
        for label, task in zip(outcomes, schema.tasks.values(), strict=True)
    ]
    return f"""
        WITH _reports AS (
            SELECT * FROM {logged} SEMI JOIN {feedback} USING (user_id, slate_id)
            UNION ALL BY NAME
            SELECT * RENAME (position AS _sent), NULL::VARCHAR AS split FROM {feedback}
        ), _impressions AS (
            SELECT user_id, slate_id, item_id, min(position) AS _logged, min(_sent) AS _sent,
                min(shown_at) AS _first, max(known_at) AS _last, min(split) AS split,
                {"".join(f"min({name}) AS {name}, " for name in context)}
                {", ".join(f"max({label}) AS {label}" for label in outcomes)}
            FROM _reports GROUP BY user_id, slate_id, item_id
        ), _slates AS (
            SELECT user_id, slate_id, bool_and(_sent IS NOT NULL) AS _placed,
                {"".join(f"min({name}) AS {name}, " for name in context)}
                min(_first) AS shown_at, max(_last) AS known_at
            FROM _impressions GROUP BY user_id, slate_id
        )
        SELECT slate_id, user_id, item_id,
            (row_number() OVER (
                PARTITION BY user_id, slate_id
                ORDER BY CASE WHEN _placed THEN _sent ELSE _logged END, _sent, _first, item_id
            ) - 1)::INTEGER AS position,
            shown_at, known_at, split, {"".join(f"_slates.{name}, " for name in context)}
            {", ".join(observed)}
        FROM _impressions JOIN _slates USING (user_id, slate_id)
        UNION ALL BY NAME
        SELECT * FROM {logged} ANTI JOIN {feedback} USING (user_id, slate_id)
    """


def with_feedback(db: DuckDBPyConnection, project: Project, schema: Schema, logged: str) -> str:
    """The name of a relation that holds `logged` and the project's feedback.

    Feedback has been acknowledged and cannot be corrected, so a slate of it whose id another
    user also has is not an error: it gets its user's id as a suffix.
    """
    if not FeedbackLog(project.feedback).load(db, schema, "feedback"):
        return logged
    db.execute(f"""
        CREATE TEMP TABLE slate_owners AS
        SELECT slate_id, arg_min(user_id, (sent, user_id)) AS _owner
        FROM (
            SELECT slate_id, user_id, false AS sent
            FROM {logged} SEMI JOIN feedback USING (slate_id)
            UNION ALL SELECT slate_id, user_id, true FROM feedback
        ) GROUP BY slate_id;
        UPDATE feedback SET slate_id = feedback.slate_id || '/' || user_id FROM slate_owners
        WHERE slate_owners.slate_id = feedback.slate_id AND user_id <> _owner;
        CREATE TEMP VIEW with_feedback AS {merged(schema, logged, "feedback")}
    """)
    return "with_feedback"


def _row_types(schema: Schema) -> dict[str, str]:
    return {
        **dict.fromkeys((columns.SLATE, columns.USER, columns.ITEM), "VARCHAR"),
        columns.POSITION: "BIGINT",
        **dict.fromkeys((columns.SHOWN_AT, columns.KNOWN_AT), "TIMESTAMPTZ"),
        **{feature.column: _SQL_TYPES[feature.kind] for feature in schema.attributes["context"]},
        **{columns.label(task): "DOUBLE" for task in schema.tasks},
    }


def _as_json(users: Collection[str]) -> str:
    return msgspec.json.encode(list(users)).decode()
