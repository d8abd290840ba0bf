"""Taking a feedback log from format 1 to today's, and from SQLite to PostgreSQL."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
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
from slaterank.store.feedback.log import INSERT, stored
from slaterank.store.feedback.messages import micros
from slaterank.store.feedback.reports import Report, Row

PAGE = 500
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
            number, now = 0, micros(datetime.now(UTC))
            for report in _reports(json.loads(event) for (event,) in events):
                number = max(number + 1, min(report.time or 0, now))
                connection.execute(INSERT, stored(number, report))
            connection.execute("DROP TABLE events")
    log.compact()


def move_log(project: Project) -> int:
    """Copy the project's SQLite log into PostgreSQL, see that all of it is there, and delete it."""
    source, url = local_log(project), os.environ.get(URL_VARIABLE)
    if not url:
        raise SlaterankError(f"Set {URL_VARIABLE} to the PostgreSQL that is to take the log.")
    if not source.exists:
        raise SlaterankError(f"There is no {source.path}: it has been moved, or was never written.")
    target, after, moved = PostgreSQL(url), 0, 0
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
            page = f"SELECT * FROM slaterank_reports WHERE number > ? ORDER BY 1 LIMIT {PAGE}"
            while rows := read(page, after):
                sql.many(INSERT, rows)
                if sql(page, after)[: len(rows)] != rows:
                    raise SlaterankError("That database has other feedback: use an empty one.")
                after, moved = rows[-1][0], moved + len(rows)
        for file in project.feedback.glob("log.sqlite*"):
            file.unlink()
    open_database(project)
    return moved


def _reports(events: Iterable[dict[str, Any]]) -> Iterator[Report]:
    """A file's outcomes that were known later than their slate become a report of their own."""
    for (slate, user, shown, known, context, shows), own in groupby(events, _shared):
        rows = [Row(e["item_id"], e["position"], _labels(e)) for e in own]
        if known > shown:
            zeros = [{task: 0.0 for task, v in row.outcomes.items() if v in (0, 1)} for row in rows]
            bare = [Row(row.item_id, row.position, z) for row, z in zip(rows, zeros, strict=True)]
            yield Report(slate, user, bare, shown, context, shows, posted=False)
            shows = False
        yield Report(slate, user, rows, known, context, shows, posted=False)


def _shared(event: dict[str, Any]) -> tuple[Any, ...]:
    """A posted outcome had no position, and its times came before its item."""
    given = {name: value for name, value in event.items() if value is not None}
    context = {n: v for n, v in given.items() if n not in _KEYS and not n.startswith("label_")}
    shows = "position" in given or list(event)[2] == "item_id"
    shown, known = (micros(datetime.fromisoformat(event[n])) for n in ("shown_at", "known_at"))
    return event["slate_id"], event["user_id"], shown, known, context, shows


def _labels(event: dict[str, Any]) -> dict[str, float]:
    labels = {name: value for name, value in event.items() if name.startswith("label_")}
    return {name.removeprefix("label_"): v for name, v in labels.items() if v is not None}
