"""Where the feedback log lies: an SQLite file in the project, or PostgreSQL. Both run one SQL."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

from slaterank.errors import SlaterankError
from slaterank.folder import Project

URL_VARIABLE = "SLATERANK_FEEDBACK_URL"
FORMAT = 2
TIMEOUT_S = 20

TABLES = [
    """CREATE TABLE IF NOT EXISTS slaterank_log (
        one INTEGER PRIMARY KEY, format INTEGER NOT NULL, owner TEXT NOT NULL, secret TEXT NOT NULL
    )""",
    """CREATE TABLE IF NOT EXISTS slaterank_reports (
        number {number} PRIMARY KEY, slate_key BIGINT NOT NULL, user_key BIGINT NOT NULL,
        digest BIGINT NOT NULL, size INTEGER NOT NULL, user_id TEXT NOT NULL, body TEXT NOT NULL,
        UNIQUE (slate_key, user_key, digest)
    )""",
    "CREATE INDEX IF NOT EXISTS slaterank_by_user ON slaterank_reports (user_key, number)",
    "CREATE TABLE IF NOT EXISTS slaterank_erasures (hash TEXT PRIMARY KEY, number BIGINT NOT NULL)",
    "CREATE INDEX IF NOT EXISTS slaterank_by_time ON slaterank_erasures (number)",
]


class LogUnavailableError(SlaterankError):
    """It may be tried again."""


class Session:
    """One transaction. Its SQL has `?` for values."""

    def __init__(self, connection: Any, mark: str) -> None:
        self._cursor, self._mark = connection.cursor(), mark

    def __call__(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        self._cursor.execute(sql.replace("?", self._mark), values)
        return self._cursor.fetchall() if self._cursor.description else []

    def many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._cursor.executemany(sql.replace("?", self._mark), rows)


class SQLite:
    """Its bytes change only when its contents do, and between writes it is one whole file."""

    def __init__(self, path: Path) -> None:
        self.path, self._own = path, threading.local()

    @property
    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def session(self, *, writes: bool = False) -> Iterator[Session]:
        try:
            if writes and not self.exists:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(0o600)  # SQLite gives its journal the same mode
            with self._connection() as connection:
                self._check(connection)
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield Session(connection, "?")
        except (sqlite3.Error, OSError) as error:
            self._own.inode = None
            raise LogUnavailableError(
                f"Cannot use the feedback log {self.path} ({error}): see that its disk has room."
            ) from None

    def select(self, query: str) -> list[tuple[Any, ...]]:
        with self.session() as sql:
            return sql(query)

    def connect(self) -> sqlite3.Connection:
        """On macOS, only `fullfsync` gets data past the drive's cache."""
        connection = sqlite3.connect(
            self.path, timeout=TIMEOUT_S, isolation_level=None, cached_statements=0
        )
        for setting in "journal_mode = TRUNCATE", "fullfsync = ON", "secure_delete = ON":
            connection.execute(f"PRAGMA {setting}")
        return connection

    def compact(self) -> None:
        with closing(self.connect()) as connection:
            connection.execute("VACUUM")

    def _connection(self) -> sqlite3.Connection:
        """This thread's, unless a backup has taken the file's place."""
        if (inode := self.path.stat().st_ino) != getattr(self._own, "inode", None):
            self._own.connection, self._own.inode = self.connect(), inode
        return cast(sqlite3.Connection, self._own.connection)

    def _check(self, connection: sqlite3.Connection) -> None:
        [(version,)] = connection.execute("PRAGMA user_version")
        if version == 0:
            connection.execute("BEGIN IMMEDIATE")
            create_tables(connection)
            connection.commit()
        elif version != FORMAT:
            remedy = "run `slaterank setup`" if version < FORMAT else "upgrade slaterank"
            raise LogUnavailableError(f"{self.path} has format {version}: {remedy}.")


def create_tables(connection: sqlite3.Connection) -> None:
    for table in TABLES:
        connection.execute(table.format(number="INTEGER"))
    connection.execute(f"PRAGMA user_version = {FORMAT}")


class PostgreSQL:
    exists = True

    def __init__(self, url: str) -> None:
        self._url, self._own = url, threading.local()

    @contextmanager
    def session(self, *, writes: bool = False) -> Iterator[Session]:
        """Writers take turns, so that reports commit in the order of their numbers."""
        with self._explained():
            connection = self._execute(f"BEGIN; {_TURN if writes else ''}").connection
            try:
                yield Session(connection, "%s")
                connection.execute("COMMIT")
            except BaseException:
                connection.close()
                raise

    def select(self, query: str) -> list[tuple[Any, ...]]:
        with self._explained():
            return list(self._execute(query))

    def compact(self) -> None:
        with self._explained():
            self._execute("VACUUM slaterank_reports")

    def _execute(self, statement: str) -> Any:
        """On this thread's connection, or on a new one if the server has dropped that."""
        import psycopg

        if connection := getattr(self._own, "connection", None):
            try:
                return connection.execute(statement)
            except psycopg.Error:
                was_dropped, self._own.connection = connection.closed, None
                connection.close()
                if not was_dropped:
                    raise
        limits: Any = {"connect_timeout": 5, "tcp_user_timeout": 1000 * TIMEOUT_S}
        connection = psycopg.connect(self._url, autocommit=True, prepare_threshold=None, **limits)
        connection.execute(_SETTINGS)
        if connection.execute("SELECT to_regclass('slaterank_erasures')").fetchone() == (None,):
            connection.execute(";".join([_TURN, *TABLES]).format(number="BIGINT"))
        self._own.connection = connection
        return connection.execute(statement)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            echoes_url = isinstance(error, psycopg.ProgrammingError) and not error.sqlstate
            cause = "it is not understood" if echoes_url else " ".join(str(error).split())
            raise LogUnavailableError(
                f"Cannot use the PostgreSQL of {URL_VARIABLE} ({cause})."
            ) from None


_TURN = "SELECT pg_advisory_xact_lock(hashtext('slaterank_reports'))"
# Every query is a few look-ups in an index, however small the table was when last analysed.
_SETTINGS = f"""SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET jit = off; SET default_transaction_isolation = 'read committed';
    SET synchronous_commit = on;
    SET lock_timeout = '{TIMEOUT_S}s'; SET idle_in_transaction_session_timeout = '{TIMEOUT_S}s'"""

Database = SQLite | PostgreSQL


def local_log(project: Project) -> SQLite:
    return SQLite(project.feedback / "log.sqlite")


def postgresql_marker(project: Project) -> Path:
    return project.feedback / "in-postgresql"


def open_database(project: Project) -> Database:
    """Neither place is passed over silently while it has the project's feedback."""
    url, marker = os.environ.get(URL_VARIABLE), postgresql_marker(project)
    if not url:
        if marker.exists():
            raise SlaterankError(
                f"This project's feedback is in PostgreSQL: set {URL_VARIABLE}, or delete {marker}."
            )
        return local_log(project)
    if local_log(project).exists:
        raise SlaterankError(
            f"{URL_VARIABLE} is set, and there is a {local_log(project).path}: "
            "run `slaterank move-feedback`."
        )
    if not marker.exists():
        project.feedback.mkdir(exist_ok=True)
        marker.write_text(f"The feedback log is at ${URL_VARIABLE}.\n")
    return PostgreSQL(url)
