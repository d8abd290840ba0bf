"""Which columns of the logs are the user, the item, the time, the slate and so on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from slaterank.config.data import Columns
from slaterank.config.limits import MAX_SLATE_ITEMS
from slaterank.ingest.files import values
from slaterank.ingest.files.lists import unfold_slates
from slaterank.project.drafting import words
from slaterank.project.drafting.sample import MOSTLY, SEVERAL, Column, Sample

USUAL_SLATE_ITEMS = 500
FEWEST_USERS = 20
SLATE_SECONDS = 5  # the rows of one page view are stamped no further apart


@dataclass(frozen=True)
class Roles:
    user: Column | None
    item: Column | None
    time: Column | None
    session: Column | None = None
    slate: Column | None = None
    position: Column | None = None
    weight: Column | None = None

    @property
    def person(self) -> str | None:
        """SQL for the user or, where there is none, the session."""
        keys = [role.sql for role in (self.user, self.session) if role]
        return f"coalesce({', '.join(keys)})" if keys else None

    @property
    def slate_keys(self) -> str | None:
        """SQL for what the rows of a slate have in common."""
        if self.slate:
            return self.slate.sql
        return f"{self.person}, {self.time.sql}" if self.person and self.time else None


def only(candidates: Iterable[Column]) -> Column | None:
    found = list(candidates)
    return found[0] if len(found) == 1 else None


def find_id(logs: Sample, pattern: str, table: Sample | None) -> Column | None:
    """By its name, or as the one column of the logs that is the key of the side's table."""
    candidates = [c for c in logs.columns if c.distinct > 1 and not (c.is_date or c.is_flag)]
    named = [c for c in logs.columns if c.filled and c.is_named(pattern)]
    keys = {c.name for c in table.columns if c.distinct == table.rows} if table else set()
    ids = [c for c in named if c.mentions("ids?|userid")]
    return (
        only(named)
        or only(c for c in ids if not c.is_named(words.ANONYMOUS))
        or only(ids)
        or only(c for c in ids if c.is_named(words.FIRST_CHOICE))
        or only(c for c in named or candidates if c.name in keys)
    )


def counterpart(table: Sample, logged: Column | None, pattern: str) -> Column | None:
    """The column that has the logs' name, unless another such is filled more often."""
    found = table.named(logged.name if logged else None)
    if found and found.filled == table.rows:
        return found
    others = (c for c in table.columns if c != found and c.filled and c.is_named(pattern))
    if pattern == words.ITEM and (other := only(c for c in others if c.mentions("ids?"))):
        return other
    return found or find_id(table, pattern, None)


def find_time(sample: Sample) -> Column | None:
    """A time that some rows lack is an outcome's, such as that of a click."""
    times = [
        c
        for c in sample.columns
        if (c.is_date or (c.is_epoch and (c.mentions(words.TIME) or c.is_named(words.SHOWN))))
        and c.filled > 0.9 * sample.rows
    ]
    return (
        only(times)
        or only(c for c in times if c.is_named(words.SHOWN))
        or only(c for c in times if c.is_named("time|timestamp|ts|datetime|derivedtstamp"))
        or (None if times else only(c for c in sample.columns if c.is_named(words.SHOWN)))
    )


def find_roles(logs: Sample, known: Roles, declared: Columns, unfolded: bool) -> Roles:
    """Add the session, the slate, the position and the weight."""
    spare = [c for c in logs.columns if c.filled and c not in (known.user, known.item, known.time)]
    session = logs.named(declared.session) or only(c for c in spare if c.is_named(words.SESSION))
    if _has_visitors(logs, known):
        anonymous = [c for c in spare if c.is_named(words.ANONYMOUS)]
        session = (
            session
            or only(anonymous)
            or only(c for c in anonymous if c.is_named(words.FIRST_CHOICE))
        )
    known, spare = replace(known, session=session), [c for c in spare if c != session]
    slate = logs.named(declared.slate) or _find_slate(logs, known, spare, unfolded)
    known = replace(known, slate=slate)
    position = _find_position(logs, known, [c for c in spare if c.is_number and c != slate])
    weight = only(c for c in spare if c.is_number and c.is_named(words.WEIGHT))
    return replace(
        known,
        session=session or only(c for c in spare if _is_visit(logs, known, c)),
        position=logs.named(declared.position) or position,
        weight=logs.named(declared.weight) or weight,
    )


def may_be_user(logs: Sample, known: Roles, column: Column) -> bool:
    """By its name, or as many recurring codes that belong neither to an item nor to the clock."""
    if column.is_named(words.USER):
        return column.distinct > 1
    if column.is_date or column.is_fractional or column.is_named(f"{words.CLOCK}|{words.TEXT}"):
        return False
    if column.distinct < FEWEST_USERS or not logs.repeats(column.sql):
        return False
    if known.slate_keys and logs.repeats(known.slate_keys):
        return logs.is_steady(column, known.slate_keys)
    explained = column.mentions(f"{words.OUTCOME}|{words.BEFORE_RANKING}")
    return not (explained or (known.item and logs.is_steady(column, known.item.sql)))


def unfold_if_listed(logs: Sample, item: Column) -> bool:
    """If each row lists a slate's items, make the sample one of impressions."""
    several = logs.value(f"avg((len({values.read_list(logs.source, item.name).value}) > 1)::INT)")
    if is_listed := several >= 0.5 or (
        item.is_bracketed and bool(several or logs.source.first(item.name)[0] == "[")
    ):
        unfold(logs, item)
    return is_listed


def unfold(logs: Sample, item: Column) -> None:
    items, outer = values.read_list(logs.source, item.name).value, item.name.rpartition(".")[0]
    has_several = logs.source.count(f"len({items}) > 1")
    parallel, flags = set(), set()
    for column in logs.columns:
        cells = values.read_list(logs.source, column.name).value
        is_field = outer and column.name.startswith(f"{outer}.") and column.is_bracketed
        aligned = f"len({cells}) = len({items})", f"len({cells}) > 0 AND len({items}) > 1"
        if is_field or logs.mostly(*aligned):
            parallel.add(column.name)
        elif (column.mentions(words.ACTION) or not column.is_number) and logs.mostly(
            f"list_has_all({items}, {cells})", f"len({cells}) > 0"
        ):
            flags.add(column.name)
    unfold_slates(logs.source, item.name, (parallel | flags) - {item.name}, flags)
    logs.unfolded = parallel if has_several else set()
    logs.describe()


def _find_slate(logs: Sample, known: Roles, spare: list[Column], unfolded: bool) -> Column | None:
    slates = [c for c in spare if c.filled > 0.9 * logs.rows and _groups_rows(logs, known, c)]
    slate = (
        only(c for c in slates if c.is_named(words.SLATE))
        or (None if unfolded else max(slates, key=lambda c: c.distinct, default=None))
        or only(c for c in spare if c.is_named(words.SLATE) and _is_id(logs, known, c))
    )
    if slate or not (known.session and known.slate_keys) or logs.repeats(known.slate_keys):
        return slate
    return known.session if _groups_rows(logs, known, known.session) else None  # it is a page view


def _find_position(logs: Sample, known: Roles, numbers: list[Column]) -> Column | None:
    """By its name if it holds small whole numbers, or else as what counts each slate's rows."""

    def counts_rows(column: Column) -> bool:
        number = f"as_number({column.sql})"
        slates = f"""SELECT min({number}) IN (0, 1) AND count(DISTINCT {number}) = count(*)
            AND max({number}) - min({number}) < count(*) AS counts
            FROM {logs.source.table} GROUP BY {known.slate_keys} HAVING count(*) > 2"""
        [(share,)] = logs.source.db.sql(f"SELECT avg(counts::INT) FROM ({slates})").fetchall()
        return bool(share and share >= MOSTLY) and not column.mentions(words.OUTCOME)

    small = [
        c
        for c in numbers
        if not c.is_fractional
        and logs.mostly(f"as_number({c.sql}) <= {MAX_SLATE_ITEMS}", f"NOT is_blank({c.sql})")
    ]
    named = [c for c in small if c.is_named(words.POSITION)]
    return only(named) or only(filter(counts_rows, named or small) if known.slate_keys else ())


def _has_visitors(logs: Sample, known: Roles) -> bool:
    return bool(known.user and known.user.filled < logs.rows)


def _is_visit(logs: Sample, known: Roles, column: Column) -> bool:
    """Whether visitors have it too, and each of its values is some slates of one user."""
    if not (known.user and known.slate_keys and _has_visitors(logs, known)):
        return False
    if column.is_date or column.is_fractional or column.is_prose or column.is_named(words.TEXT):
        return False
    return (
        column.filled >= MOSTLY * logs.rows
        and column.distinct > known.user.distinct
        and logs.group_size(column.sql) >= SEVERAL * logs.group_size(known.slate_keys)
        and logs.is_steady(known.user, column.sql, across=known.slate_keys)
    )


def _is_id(logs: Sample, known: Roles, column: Column) -> bool:
    """Many values, and several rows to each: neither a page number, a row number nor a shelf."""
    is_key = column.mentions("id|uuid|key|view|slate") and column.filled > 0.9 * logs.rows
    if known.person and logs.group_size(column.sql) > SEVERAL * logs.group_size(
        f"{column.sql}, {known.person}"
    ):
        return False
    return is_key and logs.repeats(column.sql) and logs.group_size(column.sql) <= USUAL_SLATE_ITEMS


def _groups_rows(logs: Sample, known: Roles, column: Column) -> bool:
    """Whether each of its values is one user at one moment."""
    if not (known.person and known.time and logs.repeats(column.sql)) or column.is_date:
        return False
    shared = logs.group_size(column.sql) > logs.group_size(f"{column.sql}, {known.person}")
    if shared or column.mentions(f"{words.OUTCOME}|{words.TIME}"):
        return False
    time = values.read_time(logs.source, known.time.name).value
    [(brief,)] = logs.source.db.sql(f"""SELECT avg(brief::INT) >= {MOSTLY} FROM (
        SELECT epoch(max({time})) - epoch(min({time})) <= {SLATE_SECONDS} AS brief
        FROM {logs.source.table} GROUP BY {column.sql})""").fetchall()
    return bool(brief)
