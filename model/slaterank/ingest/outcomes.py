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
    else:
        readings[columns.USER] = values.read_user(source, user, names.session, "NULL::VARCHAR")
    timeless = Reading("NULL::TIMESTAMPTZ", [])
    timed = time in source.columns
    readings[columns.KNOWN_AT] = values.read_time(source, time) if timed else timeless
    for name, task in tasks.items():
        readings[columns.label(name)] = _read_label(source, intake, task)
    intake.parse("events", source, readings, "events")


def attach_events(intake: Intake, tasks: dict[str, Task]) -> None:
    """Give `rows` these tasks' labels. With no event, a binary one is 0 and any other is null."""
    db, labels = intake.db, [columns.label(name) for name in tasks]
    wanted = f"coalesce({', '.join(labels)}) IS NOT NULL" if labels else "false"
    if columns.SLATE in db.table("events").columns:
        join = "LEFT JOIN (SELECT DISTINCT slate_id, item_id FROM rows) r USING (slate_id, item_id)"
    else:  # an event belongs to the last showing of its item to its user
        join = """ASOF LEFT JOIN (
                SELECT user_id, item_id, shown_at, min(slate_id) AS slate_id FROM rows GROUP BY ALL
            ) r ON e.user_id = r.user_id AND e.item_id = r.item_id AND e.known_at >= r.shown_at"""
    greatest = "".join(f", max({label}) AS {label}" for label in labels)
    db.execute(f"""CREATE TABLE outcomes AS
        SELECT r.slate_id, r.item_id, count(*) AS events, max(e.known_at) AS known_at {greatest}
        FROM (FROM events WHERE {wanted}) e {join} GROUP BY ALL""")
    [(unused, unmatched, repeated)] = db.sql(f"""SELECT
        (SELECT count(*) FILTER (NOT ({wanted})) FROM events),
        sum(events) FILTER (slate_id IS NULL), sum(events - 1) FILTER (slate_id IS NOT NULL)
        FROM outcomes""").fetchall()
    intake.findings.note(unused, "events were left out because no task uses them")
    intake.findings.note(unmatched, "events were left out because their impression is not logged")
    intake.findings.note(repeated, "events were merged with another event of their impression")
    filled = "".join(
        f", coalesce(o.{label}, {0 if task.kind == 'binary' else 'NULL'}) AS {label}"
        for label, task in zip(labels, tasks.values(), strict=True)
    )
    db.execute(f"""CREATE OR REPLACE TABLE rows AS
        SELECT r.* REPLACE (greatest(r.known_at, o.known_at) AS known_at {filled})
        FROM rows r LEFT JOIN outcomes o USING (slate_id, item_id);
        DROP TABLE outcomes""")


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
