"""Events: which column says their type, which types are showings, and the tasks of the rest."""

from slaterank.config.data import Columns, Data
from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.project.drafting import outcomes, roles, words
from slaterank.project.drafting.decisions import Sheet
from slaterank.project.drafting.labels import EventKeys
from slaterank.project.drafting.roles import Roles, only
from slaterank.project.drafting.sample import MOST_VALUES, Column, Sample
from slaterank.project.drafting.signs import sign_of

MATCHING = 0.2  # the least share of events whose slate must be in the logs, for it to be the slate


def part_stream(sheet: Sheet, samples: dict[str, Sample], declared: Data) -> None:
    """If the logs hold several types of event, keep their showings, and take the rest as events."""
    logs = samples["impressions"]
    kind = logs.named(declared.columns.event_type) or find_type(logs, logs.columns, named=True)
    if not kind:
        return
    types = logs.values_of(kind)
    shown = declared.impression_types or [name for name in types if words.is_showing(name)]
    is_apart = sheet.patterns.get("events") not in (None, sheet.patterns["impressions"])
    if not shown:
        if len(types) > 1 and sum(bool(sign_of(name)) for name in types) and not is_apart:
            sheet.role(logs, "event_type", kind)
            sheet.unresolved.append(
                f"Set `data.impression_types` to those of {list(types)} that say that an item was "
                "shown, with `init --set`: the rest of the draft depends on it."
            )
        return
    if set(types) == set(shown) and (is_apart or logs.is_whole):
        return
    sheet.data["impression_types"] = shown
    sheet.role(logs, "event_type", kind)
    listed = f"({', '.join(literal(name.lower()) for name in shown)})"
    logs.load({kind.name: f".lower() IN {listed}"})
    if not is_apart:
        samples["events"] = logs.like("events")
        samples["events"].load({kind.name: f".lower() NOT IN {listed}"})
        if not samples["events"].rows:
            del samples["events"]


def find_type(sample: Sample, columns: list[Column], named: bool = False) -> Column | None:
    """The column whose values most often name something that a user did or was shown."""

    def evidence(column: Column) -> tuple[float, int]:
        counts = sample.values_of(column)
        telling = sum(
            rows for name, rows in counts.items() if sign_of(name) or words.is_showing(name)
        )
        return telling / sample.rows, column.distinct

    few = [c for c in columns if 0 < c.distinct < MOST_VALUES and not (c.is_flag or c.is_date)]
    called = [c for c in few if c.is_named(words.EVENT_TYPE)]
    telling = [c for c in called if evidence(c)[0]]
    if not named:
        telling = telling or [c for c in few if evidence(c)[0] > 0.5]
        called = [c for c in called if c.distinct > 1] or called
    return max(telling, key=evidence, default=None if named else only(called))


def draft_event_keys(
    sheet: Sheet, events: Sample, logs: Sample, found: Roles, declared: Columns
) -> EventKeys | None:
    """Also give the sample every event of the logs' sample, wherever in the files it lies."""
    keys = {
        role: events.named(getattr(declared, f"event_{role}") or None)
        or roles.counterpart(events, getattr(found, role), pattern)
        for role, pattern in (("item", words.ITEM), ("slate", words.SLATE), ("user", words.USER))
    }
    if not found.slate or declared.event_slate is False:
        keys["slate"] = None
    keys["time"] = events.named(declared.event_time) or roles.find_time(events)
    session = events.named(found.session.name) if found.session else None
    owners = [(keys["slate"], found.slate), (keys["user"], found.user), (session, found.session)]
    pairs = [(own, logged) for own, logged in owners if own and logged]
    if pairs and not events.is_whole:
        own, logged = pairs[0]
        events.load(more={own.name: f"IN (SELECT {logged.sql} FROM {logs.source.table})"})
    if (
        keys["slate"]
        and pairs[1:]
        and _matches(events, logs, *pairs[0]) < MATCHING * _matches(events, logs, *pairs[1])
        and logs.is_whole
    ):
        sheet.columns["event_slate"], keys["slate"], pairs = False, None, pairs[1:]
    needed = (
        {"item"} if keys["slate"] else {"item", "time"} if session else {"item", "time", "user"}
    )
    for role, column in keys.items():
        sheet.role(events, f"event_{role}", column, required=role in needed)
    if session:
        sheet.take(events, session, "the visit of an event")
    if not (pairs and keys["item"] and found.item):
        return None
    _keep_items(sheet, events, keys["item"], found.item)
    return EventKeys(events, [pairs[0], (keys["item"], found.item)], None)


def draft_events(sheet: Sheet, events: Sample, logs: Sample, declared: Columns) -> list[Task]:
    spare = sheet.spare(events)
    kind = events.named(sheet.columns.get("event_type") or declared.event_type)
    if kind := kind or find_type(events, spare):
        amount = events.named(declared.event_value) or _find_amount(sheet, events, spare)
        sheet.role(events, "event_type", kind)
        sheet.role(events, "event_value", amount)
        return outcomes.tasks_of_events(events, kind, amount)
    tasks = outcomes.tasks_of_columns(events, spare, None)
    if any(task.kind == "binary" for task in tasks):
        return tasks
    if vague := [
        c.name
        for c in spare
        if 1 < c.distinct <= outcomes.MOST_EVENT_TYPES and c.mentions(words.KIND)
    ]:
        sheet.unresolved.append(
            f"Set `data.columns.event_type` if {' or '.join(vague)} says what happened, with "
            "`init --set`: as it is, every event counts as one outcome."
        )
    name = words.ANY_EVENT
    while logs.named(name) or events.named(name):
        name = f"any_{name}"
    amounts = (task.model_copy(update={"given": name}) for task in tasks)
    return [Task(column=name, kind="binary"), *amounts]


def _keep_items(sheet: Sheet, events: Sample, item: Column, logged: Column) -> None:
    """Leave a row for each item of each event, as `ingest` does."""
    source = events.source
    if (other := events.named(logged.name)) and other.name != item.name:
        sheet.take(events, other, "the item of an event")
        source.db.execute(
            f"UPDATE {source.table} SET {item.sql} = coalesce({item.sql}, {other.sql})"
        )
    source.drop(f"coalesce({item.sql}, '[]') = '[]'")
    if source.count(f"{item.sql}[1] IN ('[', '{{')") and not logged.is_bracketed:
        roles.unfold(events, item)
    else:
        events.describe()


def _matches(events: Sample, logs: Sample, own: Column, logged: Column) -> float:
    among = f"{own.sql} IN (SELECT {logged.sql} FROM {logs.source.table})"
    return events.value(f"avg(({among})::INT)")


def _find_amount(sheet: Sheet, events: Sample, spare: list[Column]) -> Column | None:
    """It must be one item's, which an order's total is not: its price then stands in."""
    pattern = f"{words.AMOUNT}|{words.RATING}|{words.QUANTITY}"
    outer = str(sheet.columns.get("event_item") or sheet.columns.get("item"))
    numbers = [c for c in spare if c.is_number and not (c.is_epoch or c.mentions("id"))]
    named = [c for c in numbers if c.mentions(pattern)]
    own = [c for c in named if not events.unfolded or c.name in events.unfolded]
    for total in (c for c in named if c not in own):
        sheet.take(events, total, "left out: it is of a whole event, and some have several items")
    if named and not own:
        own = [c for c in numbers if c.name in events.unfolded and c.mentions("price")]
    beside = [c for c in own if "." in outer and c.name.startswith(outer.rpartition(".")[0])]
    money = [c for c in beside or own if c.mentions(words.AMOUNT)]
    if not (amount := only(own) or only(beside) or only(money)) and own:
        names = " or ".join(column.name for column in own)
        sheet.unresolved.append(f"Set `data.columns.event_value` to {names}, for a task on it.")
    return amount
