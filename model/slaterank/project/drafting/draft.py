"""A first `params.yaml` for the user's own logs. What the files do not show is left to the user."""

from pathlib import Path

import pandas as pd

from slaterank.config.data import Data
from slaterank.config.schema import SIDES, Side, Task
from slaterank.database import connect
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import values
from slaterank.project.drafting import attributes, funnels, outcomes, roles, signs, words
from slaterank.project.drafting.attributes import LeftOut
from slaterank.project.drafting.decisions import Draft, Sheet
from slaterank.project.drafting.delays import with_waits
from slaterank.project.drafting.labels import EventKeys, read_labels
from slaterank.project.drafting.roles import Roles, only
from slaterank.project.drafting.sample import Column, Sample
from slaterank.project.drafting.sides import Evidence

__all__ = ["Draft", "draft"]

RATINGS_PER_SLATE = 20


def draft(
    impressions: str,
    users: str | None = None,
    items: str | None = None,
    events: str | None = None,
    root: Path = Path(),
    declared: Data = Data(),  # noqa: B008 (frozen)
) -> Draft:
    """`declared` has what the user has already set, such as an encoding or a column's role."""
    given = {"impressions": impressions, "users": users, "items": items, "events": events}
    patterns = {table: pattern for table, pattern in given.items() if pattern}
    findings, sheet = Findings(root, declared.format), Sheet(patterns)
    with connect() as db:
        values.define_macros(db)
        samples = {t: Sample(db, findings, t, pattern) for t, pattern in patterns.items()}
        logs = samples["impressions"]
        found = _draft_roles(sheet, samples, declared)
        labels = _draft_tasks(sheet, samples, found)
        for side in SIDES[:2]:
            if table := samples.get(f"{side}s"):
                _draft_table(sheet, table, side, getattr(found, side))
        _draft_logged_features(sheet, Evidence(logs, found, labels))
    sheet.unresolved += [check.problem for check in findings.checks]
    return sheet.finish()


def _draft_roles(sheet: Sheet, samples: dict[str, Sample], declared: Data) -> Roles:
    logs, names = samples["impressions"], declared.columns
    chosen = {role: logs.named(getattr(names, role)) for role in ("user", "item", "time")}
    user = chosen["user"]
    if names.user and not user:
        user = roles.find_id(logs, words.USER, samples.get("users"))
    item = chosen["item"] or roles.find_id(logs, words.ITEM, samples.get("items"))
    time = chosen["time"] or roles.find_time(logs)
    _draft_separator(
        sheet, [(logs, [item] if item else [])] + [(s, s.columns) for s in samples.values()]
    )
    unfolded = bool(item and roles.unfold_if_listed(logs, item))
    user, item, time = (logs.named(c.name) if c else None for c in (user, item, time))
    found = roles.find_roles(logs, Roles(user, item, time), names, unfolded)
    for role in ("user", "session", "item", "time", "slate", "position", "weight"):
        if role != "user" or user or (names.user and _expects_user(samples, found)):
            sheet.role(logs, role, getattr(found, role), required=role in chosen)
    sheet.has_users = "user" in sheet.columns
    if unfolded:
        sheet.data["row"] = "slate"
    if time:
        logs.source.check(values.read_time(logs.source, time.name).rules)
    if split := only(c for c in sheet.spare(logs) if _names_splits(logs, c)):
        sheet.split = {"by": "column", "column": split.name}
        sheet.take(logs, split, "the split")
    return found


def _expects_user(samples: dict[str, Sample], found: Roles) -> bool:
    logs = samples["impressions"]
    spare = (c for c in logs.columns if c not in vars(found).values())
    return (
        "users" in samples
        or not found.item
        or any(roles.may_be_user(logs, found, c) for c in spare)
    )


def _draft_separator(sheet: Sheet, candidates: list[tuple[Sample, list[Column]]]) -> None:
    findings = candidates[0][0].source.findings
    if "list_separator" in findings.form.model_fields_set:
        return
    marks = (attributes.find_separator(sample, columns) for sample, columns in candidates)
    if (mark := next(filter(None, marks), None)) and mark != findings.form.list_separator:
        sheet.data["format"] = {"list_separator": mark}
        findings.form = findings.form.model_copy(update={"list_separator": mark})


def _draft_tasks(sheet: Sheet, samples: dict[str, Sample], found: Roles) -> pd.DataFrame:
    """Return the tasks' outcomes for each row of the logs' sample."""
    logs, events = samples["impressions"], samples.get("events")
    tasks = outcomes.tasks_of_columns(logs, sheet.spare(logs), found, guess=not events)
    keys = _draft_event_keys(sheet, events, logs, found) if events else None
    sheet.tasks = outcomes.name_tasks([*(_draft_events(sheet, events) if events else []), *tasks])
    if keys:
        keys = keys._replace(kind=keys.events.named(sheet.columns.get("event_type")))
        if found.time and (time := roles.find_time(keys.events)):
            sheet.tasks = with_waits(sheet.tasks, logs, found.time, keys, time)
    labels = read_labels(sheet.tasks, logs, keys)
    sheet.tasks = funnels.chain(sheet.tasks, labels)
    signs.weigh_tasks(sheet)
    for sample in filter(None, [logs, events]):
        for column in sheet.spare(sample):
            if names := [name for name, task in sheet.tasks.items() if task.column == column.name]:
                sheet.take(sample, column, f"the outcome of {' and '.join(names)}")
    if events:
        for column in sheet.spare(events):
            sheet.take(events, column, "left out: no task uses it")
    lone = found.slate_keys and not logs.repeats(found.slate_keys)
    rated = any(task.kind == "graded" for task in tasks)
    if (lone or rated) and not (found.slate or found.position or "row" in sheet.data or events):
        sheet.data["slate_size"] = RATINGS_PER_SLATE
    return labels


def _draft_event_keys(sheet: Sheet, events: Sample, logs: Sample, found: Roles) -> EventKeys | None:
    """Also give the sample every event of the logs' sample, wherever in the files it lies."""
    slate = _counterpart(events, found.slate, words.SLATE) if found.slate else None
    keys = {
        "item": _counterpart(events, found.item, words.ITEM),
        "slate": slate,
        "user": _counterpart(events, found.user, words.USER),
        "time": roles.find_time(events),
    }
    session = events.named(found.session.name) if found.session else None
    needed = {"item"} if slate else {"item", "time"} if session else {"item", "time", "user"}
    for role, column in keys.items():
        sheet.role(events, f"event_{role}", column, required=role in needed)
    if session:
        sheet.take(events, session, "the visit of an event")
    owners = (slate, found.slate), (session, found.session), (keys["user"], found.user)
    owner = next(((own, logged) for own, logged in owners if own and logged), None)
    if not (owner and keys["item"] and found.item):
        return None
    pairs = [owner, (keys["item"], found.item)]
    events.add_rows_with({a.name: f"SELECT {b.sql} FROM {logs.source.table}" for a, b in pairs})
    return EventKeys(events, pairs, None)


def _draft_events(sheet: Sheet, events: Sample) -> list[Task]:
    spare = sheet.spare(events)
    if kind := only(c for c in spare if c.is_named(words.EVENT_TYPE)):
        amount = only(c for c in spare if c.is_number and not c.mentions(f"id|{words.POSITION}"))
        sheet.role(events, "event_type", kind)
        sheet.role(events, "event_value", amount)
        return outcomes.tasks_of_events(events, kind, amount)
    tasks = outcomes.tasks_of_columns(events, spare, None)
    if any(task.kind == "binary" for task in tasks):
        return tasks
    amounts = (task.model_copy(update={"given": words.ANY_EVENT}) for task in tasks)
    return [Task(column=words.ANY_EVENT, kind="binary"), *amounts]


def _draft_table(sheet: Sheet, table: Sample, side: Side, logged: Column | None) -> None:
    pattern = words.USER if side == "user" else words.ITEM
    key = _counterpart(table, logged, pattern) or table.named("id")
    sheet.role(table, f"{side}_key", key, required=True)
    rows = table.value(f"count(DISTINCT hash({', '.join(c.sql for c in table.columns)}))")
    if key and table.value(f"count(DISTINCT {key.sql})") < rows:
        times = [c for c in table.columns if c.is_date or c.is_epoch]
        since = only(c for c in times if not table.is_steady(c, key.sql))
        sheet.role(table, f"{side}_time", since, required=True)
    for column in sorted(sheet.spare(table), key=lambda c: not c.mentions(words.CATEGORY)):
        sheet.feature(table, column, side, attributes.kind_of(table, column, side))


def _draft_logged_features(sheet: Sheet, evidence: Evidence) -> None:
    logs = evidence.logs
    for column in sorted(sheet.spare(logs), key=lambda c: not c.mentions(words.CATEGORY)):
        side = evidence.side_of(column)
        if column.is_named("weights?") and column.is_number and side not in ("item", "user"):
            sheet.take(logs, column, "left out: it may be the weight of a row")
            sheet.unresolved.append(
                f"Set `data.columns.weight` to {column.name} if that is how many impressions a "
                "row stands for."
            )
        elif isinstance(side, LeftOut):
            sheet.take(logs, column, f"left out: {side.reason}")
        else:
            kind = attributes.kind_of(logs, column, side or "candidate")
            if side or isinstance(kind, LeftOut):
                sheet.feature(logs, column, side or "candidate", kind)
            else:
                sheet.doubt(logs, column, kind)


def _names_splits(logs: Sample, column: Column) -> bool:
    split = values.read_split(logs.source, column.name).value
    return logs.mostly(f"{split} IS NOT NULL") and logs.source.count(f"{split} = 'train'") > 0


def _counterpart(table: Sample, logged: Column | None, pattern: str) -> Column | None:
    return table.named(logged.name if logged else None) or roles.find_id(table, pattern, None)
