"""The durable log of feedback."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import identifier, literal
from slaterank.errors import SlaterankError
from slaterank.features.kinds import KINDS
from slaterank.ingest.outliers import Ranges, set_aside

FORMAT = 1
_PAGE = 100_000  # rows per read: a reader holds up the writer, so it never stays long
_PAGE_CHARACTERS = 32_000_000
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS events (
        number INTEGER PRIMARY KEY, user_id TEXT NOT NULL, digest INTEGER NOT NULL,
        known_at REAL NOT NULL, event TEXT NOT NULL, UNIQUE (user_id, digest)
    );
    PRAGMA user_version = {FORMAT};
"""
# On macOS, only `fullfsync` gets data past the drive's cache.
_DURABLE = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"


class Loaded(NamedTuple):
    rows: int
    set_aside: int  # rows with an outcome that was made unknown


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
        if not self.path.exists():
            self.path.touch(0o600)  # SQLite gives its journal the same mode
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
        ranges: Ranges,
        users: Collection[str] | None = None,
    ) -> Loaded:
        """Create `table` of the feedback rows of some users or of all."""
        create_feedback_table(db, schema, table)
        shape = literal(msgspec.json.encode(_row_types(schema)).decode())
        count = 0
        for page in self._pages(users):
            events = pa.table({"event": pa.array(page, pa.string())})
            db.from_arrow(events).project(f"unnest(from_json(event, {shape}))").insert_into(table)
            count += len(page)
        return Loaded(count, set_aside(db, schema, table, ranges) if count else 0)

    def _pages(self, users: Collection[str] | None) -> Iterator[list[str]]:
        query, values = "SELECT number, event FROM events WHERE number > ? AND number <= ?", []
        if users is not None:
            query += " AND user_id IN (SELECT value FROM json_each(?))"
            values = [_as_json(users)]
        after, last = 0, self.last_number()
        while after < last:
            page, characters = [], 0
            with self._open() as log:
                for number, event in log.execute(f"{query} ORDER BY 1", (after, last, *values)):
                    page.append(event)
                    characters += len(event)
                    if len(page) == _PAGE or characters > _PAGE_CHARACTERS:
                        after = number
                        break
                else:
                    after = last
            yield page

    def _select(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        if not self.path.exists():
            return []
        with self._open() as log:
            return log.execute(query, values).fetchall()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=60)) as log, log:
            log.executescript(_DURABLE)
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


def _row_types(schema: Schema) -> dict[str, str]:
    sent = [*schema.attributes["context"], *schema.attributes["candidate"]]
    return {
        **dict.fromkeys((columns.SLATE, columns.USER, columns.ITEM), "VARCHAR"),
        columns.POSITION: "BIGINT",
        **dict.fromkeys((columns.SHOWN_AT, columns.KNOWN_AT), "TIMESTAMPTZ"),
        columns.WEIGHT: "DOUBLE",
        **{feature.column: KINDS[feature.kind].stored for feature in sent},
        **{columns.label(task): "DOUBLE" for task in schema.tasks},
    }


def _as_json(users: Collection[str]) -> str:
    return msgspec.json.encode(list(users)).decode()
