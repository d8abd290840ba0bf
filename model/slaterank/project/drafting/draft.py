"""A first `params.yaml` for the user's own logs. What the files do not show is left to the user."""

from collections.abc import Collection, Mapping
from pathlib import Path

import duckdb
import pandas as pd

from slaterank.config.data import TABLES, Columns, Data
from slaterank.config.schema import SIDES, Side
from slaterank.database import connect
from slaterank.errors import SlaterankError
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import values
from slaterank.ingest.files.formats import plain, read_parts
from slaterank.ingest.files.paths import find_files
from slaterank.ingest.files.source import Source
from slaterank.ingest.splits import read_split
from slaterank.project.drafting import attributes, funnels, outcomes, roles, signs, streams, words
from slaterank.project.drafting.attributes import LeftOut
from slaterank.project.drafting.decisions import Draft, Sheet
from slaterank.project.drafting.delays import with_waits
from slaterank.project.drafting.dialects import load_in_its_dialect
from slaterank.project.drafting.labels import read_labels
from slaterank.project.drafting.roles import Roles, only
from slaterank.project.drafting.sample import Column, Sample
from slaterank.project.drafting.sides import Evidence

__all__ = ["Draft", "draft"]

RATINGS_PER_SLATE = 20
CLOSE_SHARE = 0.2  # of rows, that follow another within a second


def draft(
    impressions: str,
    users: str | None = None,
    items: str | None = None,
    events: str | None = None,
    root: Path = Path(),
    declared: Data = Data(),  # noqa: B008 (frozen)
    placed: Collection[str] = (),
) -> Draft:
    """`declared` has what the user has already set, such as an encoding or a column's role, and
    `placed` the columns that they have made features or outcomes."""
    given = {"impressions": impressions, "users": users, "items": items, "events": events}
    patterns = {table: pattern for table, pattern in given.items() if pattern}
    findings, sheet = Findings(root), Sheet(patterns, placed={*map(plain, placed)})
    with connect() as db:
        values.define_macros(db)
        samples = _samples(db, findings, sheet, declared)
        streams.part_stream(sheet, samples, declared)
        decide(sheet, samples, declared)
    sheet.unresolved += [check.problem for check in findings.checks]
    return sheet.finish()


def decide(sheet: Sheet, samples: dict[str, Sample], declared: Data) -> None:
    logs, found = samples["impressions"], _draft_roles(sheet, samples, declared)
    labels = _draft_tasks(sheet, samples, found, declared.columns)
    if not (found.slate or "row" in sheet.data or declared.slate_size or declared.slate_gap):
        _draft_cut(sheet, logs, found)
    for side in SIDES[:2]:
        if table := samples.get(f"{side}s"):
            _draft_table(sheet, table, side, getattr(found, side), declared.columns)
    _draft_logged_features(sheet, Evidence(logs, found, labels))
    if parts := [table for table, sample in samples.items() if not sample.is_whole]:
        sheet.remarks.append(f"All this rests on the first rows of the {' and the '.join(parts)}.")


def _samples(
    db: duckdb.DuckDBPyConnection, findings: Findings, sheet: Sheet, declared: Data
) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    dialects = {}
    for table in filter(sheet.patterns.get, TABLES):
        pattern = sheet.patterns[table]
        is_same = pattern == sheet.patterns["impressions"] and table == "events"
        source = Source(
            db, findings, table, declared.format.of("impressions" if is_same else table)
        )
        paths = find_files(findings.root, pattern)
        samples[table] = Sample(source, paths, lambda path, form: read_parts(db, [path], form))
        if (keys := load_in_its_dialect(samples[table])) and not is_same:
            dialects[str(table)] = keys
        if not samples[table].rows:
            findings.stop_if_failed()
            raise SlaterankError(f"{pattern} has no rows: check the path.")
    sheet.format = dialects if len(samples) > 1 else dialects.get("impressions", {})
    return samples


def _draft_roles(sheet: Sheet, samples: dict[str, Sample], declared: Data) -> Roles:
    logs, names = samples["impressions"], declared.columns
    chosen = {role: logs.named(getattr(names, role)) for role in ("user", "item", "time")}
    user = chosen["user"]
    if names.user and not (user and (user.filled or "user" in names.model_fields_set)):
        user = roles.find_id(logs, words.USER, samples.get("users")) or user
    item = chosen["item"] or roles.find_id(logs, words.ITEM, samples.get("items"))
    time = chosen["time"] or roles.find_time(logs)
    _draft_separator(sheet, samples, item)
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


def _draft_separator(sheet: Sheet, samples: Mapping[str, Sample], item: Column | None) -> None:
    logs = samples["impressions"]
    if any("list_separator" in sample.source.form.model_fields_set for sample in samples.values()):
        return
    tried = [(logs, [item] if item else []), *((s, s.columns) for s in samples.values())]
    marks = (attributes.find_separator(sample, columns) for sample, columns in tried)
    if (mark := next(filter(None, marks), "|")) != "|":
        sheet.format["list_separator"] = mark
        for sample in samples.values():
            sample.read_as(list_separator=mark)
    if item and attributes.lists_ids_by_spaces(logs, item):
        sheet.format.setdefault("impressions", {})["list_separator"] = " "
        logs.read_as(list_separator=" ")


def _draft_tasks(
    sheet: Sheet, samples: dict[str, Sample], found: Roles, declared: Columns
) -> pd.DataFrame:
    """Return the tasks' outcomes for each row of the logs' sample."""
    logs, events = samples["impressions"], samples.get("events")
    tasks = outcomes.tasks_of_columns(logs, sheet.spare(logs), found, guess=not events)
    keys = streams.draft_event_keys(sheet, events, logs, found, declared) if events else None
    apart = streams.draft_events(sheet, events, logs, declared) if events else []
    sheet.tasks = outcomes.name_tasks([*apart, *tasks])
    if keys:
        keys = keys._replace(kind=keys.events.named(sheet.columns.get("event_type") or None))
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
    return labels


def _draft_cut(sheet: Sheet, logs: Sample, found: Roles) -> None:
    """Ratings were never shown together. A page's rows may be stamped a little apart."""
    if not (found.person and found.time):
        return
    time = f"epoch({values.read_time(logs.source, found.time.name).value})"
    [(close,)] = logs.source.db.sql(f"""SELECT avg((pause > 0 AND pause <= 1)::INT) FROM (
        SELECT {time} - lag({time}) OVER (PARTITION BY {found.person} ORDER BY {time}) AS pause
        FROM {logs.source.table})""").fetchall()
    rated = any(task.kind == "graded" for task in sheet.tasks.values())
    if rated and not (found.position or "events" in sheet.patterns):
        sheet.data["slate_size"] = RATINGS_PER_SLATE
    elif close and close > CLOSE_SHARE:
        sheet.data["slate_gap"] = "1s"


def _draft_table(
    sheet: Sheet, table: Sample, side: Side, logged: Column | None, declared: Columns
) -> None:
    pattern = words.USER if side == "user" else words.ITEM
    key = table.named(getattr(declared, f"{side}_key")) or roles.counterpart(table, logged, pattern)
    key = key or table.named("id")
    sheet.role(table, f"{side}_key", key, required=True)
    rows = table.value(f"count(DISTINCT hash({', '.join(c.sql for c in table.columns)}))")
    if since := table.named(getattr(declared, f"{side}_time")):
        sheet.role(table, f"{side}_time", since)
    elif key and table.value(f"count(DISTINCT {key.sql})") < rows:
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
            keys = evidence.roles.slate_keys
            size = logs.group_size(keys) if side == "context" and keys else 1
            kind = attributes.kind_of(logs, column, side or "candidate", size)
            if side or isinstance(kind, LeftOut):
                sheet.feature(logs, column, side or "candidate", kind)
            else:
                sheet.doubt(logs, column, kind, evidence.may_belong_to(column))


def _names_splits(logs: Sample, column: Column) -> bool:
    split = read_split(logs.source, column.name).value
    return logs.mostly(f"{split} IS NOT NULL") and logs.source.count(f"{split} = 'train'") > 0
