"""Which columns, or types of event, are outcomes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from slaterank.config.schema import Task
from slaterank.ingest.files import values
from slaterank.project.drafting import words
from slaterank.project.drafting.roles import Roles, only
from slaterank.project.drafting.sample import Column, Sample
from slaterank.project.drafting.signs import sign_of

MOST_EVENT_TYPES = 8
MOST_LEVELS = 10
STARS, LIKED_STARS = 5, 4
READABLE = 0.75  # of an outcome's cells, at least


def tasks_of_columns(
    sample: Sample, spare: Sequence[Column], roles: Roles | None, guess: bool = False
) -> list[Task]:
    """Yes-or-no outcomes come first, the commonest leading. `given` names a column here.

    With `guess`, if no name is an outcome's, the one flag that varies by impression is taken.
    """
    spare = [_despite_bad_cells(column) for column in spare]
    named = [c for c in spare if c.filled and _is_named(sample, c, roles)]
    if roles and roles.slate_keys:  # a total over the slate is no outcome of one item
        named = [c for c in named if not sample.is_steady(c, roles.slate_keys)]
    unwanted = [
        c for c in spare if sign_of(c.name) < 0 and not (roles and _is_constant(sample, c, roles))
    ]
    others = [c for c in spare if c not in unwanted and not c.mentions(words.BEFORE_RANKING)]
    flags = [c for c in spare if (c.is_flag or _is_moment(sample, c)) and c in (*named, *unwanted)]
    if guess and roles and not any(c not in unwanted for c in named):
        varying = (c for c in others if c.is_flag and not _is_constant(sample, c, roles))
        flags += filter(None, [only(varying)])
    flags.sort(key=lambda c: (not c.mentions("click.*"), -sample.value(f"sum(as_flag({c.sql}))")))
    tasks = [
        Task(column=c.name, kind="binary", empty=0 if roles and _lacks_noes(sample, c) else None)
        for c in flags
    ]
    for column in (c for c in spare if c.is_number and not c.is_flag and not c.is_epoch):
        number = values.read_number(sample.source, column.name).value
        given = next((f.name for f in reversed(flags) if _follows(sample, number, f)), None)
        if column in named and column.mentions(words.RATING) and column.distinct <= MOST_LEVELS:
            if sample.value(f"max({number})") == STARS and not flags:
                tasks.append(Task(column=column.name, kind="binary", threshold=LIKED_STARS))
            tasks.append(Task(column=column.name, kind="graded", given=given))
        elif column in (*named, *unwanted) and column.is_named(words.COUNT):
            tasks.append(Task(column=column.name, kind="binary", threshold=1))
        elif given or (
            column in named
            and (
                column.mentions(f"{words.AMOUNT}|{words.RATING}") or column.is_named(words.DURATION)
            )
        ):
            tasks.append(Task(column=column.name, kind="regression", given=given))
    return tasks


def tasks_of_events(events: Sample, kind: Column, amount: Column | None) -> list[Task]:
    """A task for each common type of event, and one for its amount where that varies."""
    amounts = f"count(DISTINCT {amount.sql})" if amount else "0"
    types = events.source.db.sql(f"""SELECT lower({kind.sql}), {amounts} FROM {events.source.table}
        WHERE {kind.sql} IS NOT NULL GROUP BY 1
        ORDER BY count(*) DESC, 1 LIMIT {MOST_EVENT_TYPES}""").fetchall()
    types = [(name, count) for name, count in types if not words.is_showing(name)]
    return [Task(column=name, kind="binary") for name, _ in types] + [
        Task(column=name, kind="regression", given=name) for name, count in types if count > 1
    ]


def name_tasks(tasks: Iterable[Task]) -> dict[str, Task]:
    named: dict[str, Task] = {}
    binary: dict[str | None, str] = {}
    for task in tasks:
        spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", task.column).lower()
        name = "_".join(re.findall("[a-z0-9]+", spaced)).lstrip("0123456789_")
        name = "like" if task.threshold == LIKED_STARS else name or "outcome"
        while name in named:
            name += "_value"
        named[name] = task.model_copy(update={"given": binary.get(task.given)})
        if task.kind == "binary":
            binary[task.column] = name
    return named


def _is_named(sample: Sample, column: Column, roles: Roles | None) -> bool:
    """A name such as `long_view` or `is_follow` counts only if the values vary by impression."""
    if column.mentions(words.OUTCOME) or column.is_named(f"{words.OUTCOME}|{words.DURATION}"):
        return not (roles and column.distinct > 2 and _is_constant(sample, column, roles))
    is_wanted = column.is_flag and sign_of(column.name) > 0
    return is_wanted and not (roles and _is_constant(sample, column, roles))


def _despite_bad_cells(column: Column) -> Column:
    """An outcome stays one though some of its cells are words, so that `ingest` names them."""
    if column.is_number or column.numbers < READABLE or not column.mentions(words.OUTCOME):
        return column
    return replace(column, is_flag=column.flags == column.numbers, is_number=True)


def _is_moment(sample: Sample, column: Column) -> bool:
    """As `clicked_at` is: there only where it happened."""
    is_time = column.is_date or (column.is_epoch and column.mentions(words.TIME))
    return is_time and column.filled < sample.rows and not column.mentions(words.LATEST)


def _lacks_noes(sample: Sample, flag: Column) -> bool:
    return flag.filled < sample.rows and not sample.source.count(f"as_flag({flag.sql}) = 0")


def _is_constant(sample: Sample, column: Column, roles: Roles) -> bool:
    keys = [roles.slate_keys, *(role.sql for role in (roles.user, roles.item) if role)]
    return column.distinct < 2 or any(sample.is_steady(column, key) for key in keys if key)


def _follows(sample: Sample, number: str, flag: Column) -> bool:
    """Whether the number is empty or zero without the flag, and mostly there with it."""
    absent, raised = f"coalesce({number}, 0) = 0", f"as_flag({flag.sql}) = 1"
    strays = sample.source.count(f"NOT {absent} AND NOT coalesce({raised}, false)")
    there = sample.value(f"avg((NOT {absent})::INT)", f"WHERE {raised}")
    return there > 0.5 and strays <= 0.01 * sample.source.count(raised)
