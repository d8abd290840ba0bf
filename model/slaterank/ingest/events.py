"""Outcomes that are logged apart from the impressions, as the table `events`."""

from slaterank import columns
from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.ingest.files.lists import unfold_slates
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading
from slaterank.ingest.impressions import of_types, slate_column
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.visitors import read_owners


def read_events(intake: Intake, tasks: dict[str, Task], slated: bool) -> Source:
    """An event a row, with these tasks' labels. `slated`: the logs have slate ids."""
    data, names = intake.params.data, intake.params.data.columns
    slated = slated and names.event_slate is not False
    slate = (names.event_slate or slate_column(intake.params)) if slated else None
    user, item = names.event_user or names.user, names.event_item or names.item
    time = names.event_time or names.time
    wanted = [slate, user, names.session, item, names.item, time, names.event_type]
    source = intake.load(
        "events", [*wanted, names.event_value, *(t.column for t in tasks.values())]
    )
    needed = {"item": item, "type": names.event_type, "value": names.event_value}
    needed |= {"slate": slate if names.event_slate else None, "time": names.event_time}
    if slate not in source.columns:
        needed |= {"user": None if names.session else user, "time": time}
    for role, name in needed.items():
        if name:
            source.expect_column(name, f"data.columns.event_{role}")
    for name, task in tasks.items():
        if not (values.is_flag(task) or names.event_value):
            source.expect_column(task.column, f"tasks.{name}.column")
    if data.is_one_stream and not (data.impression_types or slate in source.columns):
        problem = (
            f"{source.name} has both the impressions and the events: "
            "list the types that are showings in `data.impression_types`."
        )
        intake.findings.refuse("showings can be told from outcomes", "", problem)
    intake.findings.stop_if_failed()

    _drop_unused(intake, source, tasks)
    _unfold_items(intake, source, item, [names.event_value, *(t.column for t in tasks.values())])
    slates = Reading.none("VARCHAR")
    if slate in source.columns:
        slates = values.read_id(source, slate, required=False)
    readings = {
        columns.SLATE: slates,
        **read_owners(source, user, names.session, "NULL"),
        columns.ITEM: values.read_id(source, item, required=False),
        columns.KNOWN_AT: read_event_time(source, time),
        **{columns.label(name): _read_label(source, intake, task) for name, task in tasks.items()},
    }
    intake.parse("events", source, readings, "events")
    return source


def read_event_time(source: Source, name: str) -> Reading:
    """An event that has only its day may have come at the end of it."""
    if name not in source.columns:
        return Reading.none("TIMESTAMPTZ")
    value, rules = values.read_time(source, name, required=False)
    if not source.count(f"epoch({value}) % 86400 <> 0"):
        value = f"{value} + INTERVAL '1 day' - INTERVAL '1 microsecond'"
    return Reading(value, rules)


def _drop_unused(intake: Intake, source: Source, tasks: dict[str, Task]) -> None:
    """Nothing is asked of the cells of an event that no task uses."""
    data, kind = intake.params.data, intake.params.data.columns.event_type
    if data.is_one_stream and data.impression_types:
        source.drop(of_types(source, kind, data.impression_types))
    held = source.columns.keys() & {task.column for task in tasks.values()}
    used = [f"NOT is_blank({source.columns[name]})" for name in held]
    if types := {task.column for task in tasks.values()} - held:
        used.append(of_types(source, kind, types) if kind else "true")
    unused = source.drop(f"NOT ({' OR '.join(used) or 'false'})")
    intake.findings.note(unused, "events were left out because no task uses them")


def _unfold_items(intake: Intake, source: Source, item: str, amounts: list[str | None]) -> None:
    """An event with a list of items is an event for each, unless the logs' ids look like lists.

    Some types of event may have their items in the column that the logs have them in.
    """
    raw = source.columns[item]
    other = source.columns.get(intake.params.data.columns.item, raw)
    source.db.execute(f"""UPDATE {source.table} SET {raw} = nullif({other}, '[]')
        WHERE coalesce({raw}, '[]') = '[]'""")

    def is_list(text: str) -> str:
        return (
            f"{text}[1] IN ('[', '{{') OR contains({text}, {literal(source.form.list_separator)})"
        )

    if source.count(is_list(raw)) and not source.count(is_list(columns.ITEM), "rows"):
        nothing = "{NULL}" if source.first(item).startswith("{") else "[null]"
        source.db.execute(f"UPDATE {source.table} SET {raw} = '{nothing}' WHERE {raw} IS NULL")
        unfold_slates(source, item, [name for name in amounts if name != item], ())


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
    matches = of_types(source, names.event_type, [task.column])
    rules = [rule._replace(broken=f"{matches} AND ({rule.broken})") for rule in rules]
    return Reading(f"if({matches}, {value}, NULL)", rules)
