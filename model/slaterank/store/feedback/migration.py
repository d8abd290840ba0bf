"""Taking a feedback log from format 1 to today's, and from SQLite to PostgreSQL."""

import json
import os
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.store.feedback.database import (
    URL_VARIABLE,
    PostgreSQL,
    create_tables,
    local_log,
    open_database,
)
from slaterank.store.feedback.log import INSERT, PAGE, stored
from slaterank.store.feedback.reports import Report, Row

_KEYS = ("slate_id", "user_id", "item_id", "position", "shown_at", "known_at")


def upgrade_log(project: Project) -> None:
    """In one transaction. Format 1 had a row for each impression, and no time of arrival: a report
    is numbered by its own time, and counts from then."""
    if not (log := local_log(project)).exists:
        return
    with closing(log.connect()) as connection:
        if connection.execute("PRAGMA user_version").fetchone() != (1,):
            return
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            create_tables(connection)
            events = connection.execute("SELECT event FROM events ORDER BY number")
            number, now = 0, _micros(datetime.now(UTC).isoformat())
            for (slate, user, time, context, shows), own in groupby(
                (json.loads(e) for (e,) in events), _shared
            ):
                report = Report(
                    slate, user, list(map(_row, own)), time, context, shows, posted=False
                )
                number = max(number + 1, min(time, now))
                connection.execute(INSERT, stored(number, report))
            connection.execute("DROP TABLE events")
    log.compact()


def move_log(project: Project) -> int:
    """Copy the project's SQLite log into PostgreSQL, see that all of it is there, and delete it."""
    source, url = local_log(project), os.environ.get(URL_VARIABLE)
    if not url or not source.exists:
        raise SlaterankError(
            f"This moves {source.path} to the PostgreSQL that {URL_VARIABLE} names: give it both."
        )
    target, moved = PostgreSQL(url), 0
    with source.session(writes=True) as read:
        with target.session(writes=True) as sql:
            for _, version, _, secret in read("SELECT * FROM slaterank_log"):
                row = version, project.root.resolve().name, secret
                sql("INSERT INTO slaterank_log VALUES (1, ?, ?, ?) ON CONFLICT DO NOTHING", *row)
                if sql("SELECT secret FROM slaterank_log") != [(secret,)]:
                    raise SlaterankError(
                        "That database has another feedback log: use an empty one."
                    )
            erasures = read("SELECT * FROM slaterank_erasures")
            sql.many(
                "INSERT INTO slaterank_erasures VALUES (?, ?) ON CONFLICT DO NOTHING", erasures
            )
            after, page = (
                0,
                f"SELECT * FROM slaterank_reports WHERE number > ? ORDER BY 1 LIMIT {PAGE}",
            )
            while rows := read(page, after):
                sql.many(INSERT, rows)
                if sql(page, after)[: len(rows)] != rows:
                    raise SlaterankError("That database has other feedback: use an empty one.")
                after, moved = rows[-1][0], moved + len(rows)
        for file in project.feedback.glob("log.sqlite*"):
            file.unlink()
    open_database(project)
    return moved


def _shared(event: dict[str, Any]) -> tuple[Any, ...]:
    """A posted outcome had no position, and its times came before its item."""
    context = {
        k: v
        for k, v in event.items()
        if k not in _KEYS and not k.startswith("label_") and v is not None
    }
    shows = event["position"] is not None or list(event)[2] == "item_id"
    return event["slate_id"], event["user_id"], _micros(event["shown_at"]), context, shows


def _row(event: dict[str, Any]) -> Row:
    labels = {
        k.removeprefix("label_"): v
        for k, v in event.items()
        if k.startswith("label_") and v is not None
    }
    return Row(event["item_id"], event["position"], labels)


def _micros(time: str) -> int:
    return (datetime.fromisoformat(time) - datetime.fromtimestamp(0, UTC)) // timedelta(
        microseconds=1
    )
