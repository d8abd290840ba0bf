"""Outcomes that are logged apart from the impressions."""

from slaterank import columns
from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading
from slaterank.ingest.impressions import slate_column
from slaterank.ingest.raw_tables import Intake


def read_events(intake: Intake, tasks: dict[str, Task], slated: bool) -> None:
    """Make the table `events`, with these tasks' labels. `slated`: the logs have slate ids."""
    names = intake.params.data.columns
    slate = names.event_slate or slate_column(intake.params)
    user, item = names.event_user or names.user, names.event_item or names.item
    time = names.event_time or names.time
    wanted = [slate, user, names.session, item, time, names.event_type, names.event_value]
    source = intake.load("events", [*wanted, *(task.column for task in tasks.values())])
    by_slate = slated and slate in source.columns
    needed = {"item": item, "type": names.event_type, "value": names.event_value}
    needed |= {"slate": names.event_slate, "time": names.event_time}
    needed |= {} if by_slate else {"user": None if names.session else user, "time": time}
    for role, name in needed.items():
        if name:
            source.expect_column(name, f"data.columns.event_{role}")
    for name, task in tasks.items():
        if not (values.is_flag(task) or names.event_value):
            source.expect_column(task.column, f"tasks.{name}.column")
    intake.findings.stop_if_failed()

    readings = {columns.ITEM: values.read_id(source, item)}
    if by_slate and slate:
        readings[columns.SLATE] = values.read_id(source, slate, required=False)
    readings[columns.USER] = values.read_user(source, user, names.session, "NULL::VARCHAR")
    timeless = Reading("NULL::TIMESTAMPTZ", [])
    timed = time in source.columns
    readings[columns.KNOWN_AT] = values.read_time(source, time) if timed else timeless
    for name, task in tasks.items():
        readings[columns.label(name)] = _read_label(source, intake, task)
    intake.parse("events", source, readings, "events")


def attach_events(intake: Intake, tasks: dict[str, Task]) -> None:
    """Replace `events` by reports of these tasks' outcomes, and give `rows` a 0 for binary ones.

    An event counts from its own time, and not before its showing. One whose impression is not
    logged enters only its user's history, if it names a user and a time.
    """
    db, labels = intake.db, [columns.label(name) for name in tasks]
    wanted = f"coalesce({', '.join(labels)}) IS NOT NULL" if labels else "false"
    shown = "SELECT slate_id, item_id, user_id, min(shown_at) AS shown_at FROM rows GROUP BY ALL"
    if columns.SLATE in db.table("events").columns:
        join = f"LEFT JOIN ({shown}) r ON e.slate_id = r.slate_id AND e.item_id = r.item_id"
        slate = "e.slate_id"
    else:  # an event belongs to the last showing of its item to its user
        join = """ASOF LEFT JOIN (
                SELECT user_id, item_id, shown_at, min(slate_id) AS slate_id FROM rows GROUP BY ALL
            ) r ON e.user_id = r.user_id AND e.item_id = r.item_id AND e.known_at >= r.shown_at"""
        slate = "r.slate_id"
    [(unused,)] = db.sql(f"SELECT count(*) FILTER (NOT ({wanted})) FROM events").fetchall()
    intake.findings.note(unused, "events were left out because no task uses them")
    db.execute(f"""CREATE OR REPLACE TABLE events AS SELECT *, known_at AS shown_at FROM (
        SELECT coalesce({slate}, e.user_id || '@' || epoch_us(e.known_at)) AS slate_id,
            coalesce(r.user_id, e.user_id) AS user_id, e.item_id,
            greatest(e.known_at, r.shown_at) AS known_at {"".join(f", e.{n}" for n in labels)}
        FROM (FROM events WHERE {wanted}) e {join})""")
    nowhere = "DELETE FROM events WHERE user_id IS NULL OR known_at IS NULL"
    lost = "events were left out because their impression is not logged"
    intake.findings.note(db.execute(nowhere).fetchall()[0][0], lost)
    for name, task in intake.params.tasks.items():
        if name not in tasks:
            db.execute(f"ALTER TABLE events ADD {columns.label(name)} DOUBLE")
        elif task.kind == "binary":
            db.execute(f"UPDATE rows SET {columns.label(name)} = 0")


def no_events(intake: Intake) -> None:
    kept = ", ".join(map(columns.label, intake.params.tasks))
    intake.db.execute(f"""CREATE TABLE events AS
        SELECT slate_id, user_id, item_id, known_at, shown_at, {kept} FROM rows LIMIT 0""")


def _read_label(source: Source, intake: Intake, task: Task) -> Reading:
    """From the task's own column of the events, or else from the events of its type."""
    names = intake.params.data.columns
    if task.column in source.columns:
        return values.read_outcome(source, task.column, task)
    value, rules = Reading("1::DOUBLE", [])
    if names.event_value and not values.is_flag(task):
        value, rules = values.read_outcome(source, names.event_value, task)
    if not names.event_type:
        return Reading(value, rules)
    matches = f"lower({source.columns[names.event_type]}) = lower({literal(task.column)})"
    rules = [rule._replace(broken=f"{matches} AND ({rule.broken})") for rule in rules]
    return Reading(f"if({matches}, {value}, NULL)", rules)
