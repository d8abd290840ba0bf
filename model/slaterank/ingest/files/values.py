"""How a column of text is read as ids, times, numbers, lists or outcomes. See `values.sql`."""

from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import NamedTuple

import duckdb

from slaterank.config.limits import MAX_ID_CHARACTERS, MAX_LIST_VALUES, MAX_OUTCOME
from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.errors import SlaterankError
from slaterank.ingest.files.source import Rule, Source

CLOCK_SLACK = timedelta(days=1)  # local times with no offset run up to 14 hours ahead
SPREADSHEET_DAY_OF_1970 = 25_569
TIMES = "set `data.format.time`, as in '%d/%m/%Y %H:%M', '%Y%m%d%H', 'seconds' or 'spreadsheet'"


class Reading(NamedTuple):
    value: str  # SQL over the source's table
    rules: list[Rule]

    @classmethod
    def none(cls, sql_type: str = "DOUBLE") -> Reading:
        return cls(f"NULL::{sql_type}", [])


def define_macros(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(files(__package__).joinpath("values.sql").read_text(encoding="utf-8"))


def read_id(source: Source, name: str, required: bool = True) -> Reading:
    raw, value = source.columns[name], read_category(source, name).value
    rounded = "has been rounded as a number; export the column as text"
    rules = [Rule("ids have all their digits", name, raw, f"is_rounded({raw})", rounded)]
    unfit = f"len({raw}) > {MAX_ID_CHARACTERS} OR contains({raw}, chr(0))"
    trouble = f"is over {MAX_ID_CHARACTERS:,} characters or holds a NUL, so is no id; correct it"
    rules.append(Rule("ids are within the limit", name, raw, unfit, trouble))
    if required:
        trouble = "is not an id; fill it in or remove the row"
        rules.append(Rule("every row has an id", name, raw, f"{raw} IS NULL", trouble))
    return Reading(value, rules)


def read_category(source: Source, name: str) -> Reading:
    """Text as given, except that `5863.0` is `5863` in a file where all values are whole."""
    raw = source.columns[name]
    floats = source.db.sql(rf"""SELECT _file FROM {source.table} WHERE _file IN (
            SELECT _file FROM {source.table} WHERE '.0' IN {raw} OR ',0' IN {raw}
        ) GROUP BY _file HAVING bool_and({raw} ~ '-?\d+([.,](00?|0{{4,}}))?|NaN|nan')""").fetchall()
    if not floats:
        return Reading(raw, [])
    whole = rf"nullif(regexp_replace(lower({raw}), '[.,]0+$', ''), 'nan')"
    return Reading(f"if(_file IN {[file for (file,) in floats]}, {whole}, {raw})", [])


def read_time(source: Source, name: str, required: bool = True) -> Reading:
    """The time at which something happened."""
    raw, (value, rules) = source.columns[name], read_instant(source, name, required)
    latest = literal((datetime.now(UTC) + CLOCK_SLACK).isoformat())
    future = f"lies in the future, and would block later online writes; correct it or {TIMES}"
    early, coarse = f"{value} < '1970-01-01'", f"{raw} LIKE '_.____________E+__'"
    rules += [
        Rule("no time is in the future", name, raw, f"{value} > {latest}", future),
        Rule("no time is before 1970", name, raw, early, "lies before 1970; correct it"),
        Rule(f"times of `{name}` are float32, which rounds by a minute", "", "", coarse, ""),
    ]
    return Reading(value, rules)


def read_instant(source: Source, name: str, required: bool) -> Reading:
    raw, declared = source.columns[name], source.form.time
    value, rules = f"as_time({raw})", []
    if declared:
        value = f"coalesce({_declared_time(source, raw, declared)}, {value})"
    elif source.count(f"{raw} IS NOT NULL AND {value} IS NULL"):
        orders = [rf"as_local_time({raw}, '\3-{order}')" for order in (r"\2-\1", r"\1-\2")]
        value, unsettled = _settle(source, *orders)
        trouble = f"may have the day or the month first; {TIMES}"
        rules.append(Rule("dates are unambiguous", name, raw, unsettled, trouble))
    vague = f"has_vague_zone({raw})"
    absent = "false" if required else f"is_blank({raw})"
    unread = f"{value} IS NULL AND NOT coalesce({vague}, false) AND NOT {absent}"
    zones = "has a time zone that could be several; write an offset, or a name like Europe/London"
    rules += [
        Rule("times can be read", name, raw, unread, f"is not a time; correct it or {TIMES}"),
        Rule("time zones are unambiguous", name, raw, vague, zones),
    ]
    return Reading(value, rules)


def read_number(source: Source, name: str) -> Reading:
    raw, declared = source.columns[name], source.form.decimal
    value, rules = f"as_number({raw})", []
    point, comma = f"with_point({raw})", f"with_comma({raw})"
    if declared and any(source.delimiters):
        value = point if declared == "." else comma
    elif ";" in source.delimiters or source.count(f"{value} IS NULL AND NOT is_blank({raw})"):
        value, unsettled = _settle(source, point, comma)
        trouble = "may have a decimal or a thousands mark; set `data.format.decimal`"
        rules.append(Rule("numbers are unambiguous", name, raw, unsettled, trouble))
        sign = rf"nullif(regexp_extract({raw}, '\p{{Sc}}'), '')"
        other = f"{sign} <> (SELECT mode({sign}) FROM {source.table})"
        rules.append(
            Rule("there is one currency", name, raw, other, "is in another currency; convert it")
        )
    unread = f"{value} IS NULL AND NOT is_blank({raw})"
    rules.append(Rule("numbers can be read", name, raw, unread, "is not a number; correct it"))
    return Reading(f"if(isfinite({value}), {value}, NULL)", rules)


def read_list(source: Source, name: str, limit: int = MAX_LIST_VALUES) -> Reading:
    raw = source.columns[name]
    value = f"as_list({raw}, {literal(source.form.list_separator)})"
    if source.first(name).startswith("{") and not source.count(f"NOT is_array({raw})"):
        value = f"as_array({raw})"
    long = f"has more than {limit:,} values, the limit; shorten it"
    rules = [
        Rule("lists can be read", name, raw, f"{value} IS NULL", "is not a list; mend its quotes"),
        Rule("lists are within the limit", name, raw, f"len({value}) > {limit}", long),
    ]
    return Reading(value, rules)


def is_flag(task: Task) -> bool:
    return task.kind == "binary" and task.threshold is None


def read_outcome(source: Source, name: str, task: Task) -> Reading:
    raw = source.columns[name]
    if is_flag(task):
        unread = f"as_flag({raw}) IS NULL AND NOT is_blank({raw})"
        trouble = (
            "is not 1 or 0, true or false, yes or no; correct it or give the task a `threshold`"
        )
        rule = Rule("outcomes are yes or no", name, raw, unread, trouble)
        return Reading(f"as_flag({raw})::DOUBLE", [rule])
    value, rules = read_number(source, name)
    huge = f"isinf(try_cast({raw} AS DOUBLE)) OR abs({value}) > {MAX_OUTCOME}"
    trouble = f"is not finite, or is beyond the limit of {MAX_OUTCOME}; correct it"
    rules.append(Rule("outcomes are finite", name, raw, huge, trouble))
    if task.kind == "binary":
        value = f"({value} >= {task.threshold})::DOUBLE"
    return Reading(value, rules)


def _declared_time(source: Source, raw: str, declared: str) -> str:
    if declared == "seconds":
        return f"try(to_timestamp(try_cast({raw} AS DOUBLE)))"
    if declared == "spreadsheet":
        days = f"with_point(replace({raw}, ',', '.')) - {SPREADSHEET_DAY_OF_1970}"
        return f"try(to_timestamp(round(({days}) * 86400, 3)))"
    try:
        source.db.sql(f"SELECT try_strptime('', {literal(declared)})")
    except duckdb.InvalidInputException:
        raise SlaterankError(
            f"`data.format.time` is {declared!r}: write it as strptime does, as in '%d/%m/%Y'."
        ) from None
    return f"try_strptime({raw}, {literal(declared)})::TIMESTAMPTZ"


def _settle(source: Source, first: str, second: str) -> tuple[str, str]:
    """The reading that fits more of the column, and the rows left in doubt if neither does."""
    lead = source.count(f"{first} IS NOT NULL") - source.count(f"{second} IS NOT NULL")
    return second if lead < 0 else first, "false" if lead else f"{first} <> {second}"
