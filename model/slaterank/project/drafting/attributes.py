"""Which columns are features, of what side and of what kind."""

from typing import NamedTuple

from slaterank.config.schema import Kind, Side
from slaterank.ingest.checks.leaks import GIVES_AWAY, telling
from slaterank.ingest.files import values
from slaterank.project.drafting import words
from slaterank.project.drafting.roles import Roles
from slaterank.project.drafting.sample import Column, Sample

SEPARATORS = "|;,"


class LeftOut(NamedTuple):
    reason: str


def find_separator(sample: Sample, columns: list[Column]) -> str | None:
    """A mark that cuts many cells of a column into parts that recur more than the cells do."""
    for mark in SEPARATORS:
        for column in (c for c in columns if not (c.is_number or c.is_bracketed or c.is_date)):
            if sample.value(f"avg(contains({column.sql}, '{mark}')::INT)") < 0.2:
                continue
            [(parts,)] = sample.source.db.sql(f"""SELECT count(DISTINCT part) FROM (
                SELECT unnest(as_list({column.sql}, '{mark}')) AS part
                FROM {sample.source.table})""").fetchall()
            if parts < column.distinct or mark == "|":
                return mark
    return None


def kind_of(sample: Sample, column: Column) -> Kind | LeftOut:
    if column.mentions(words.OUTCOME) or column.is_named(words.OUTCOME):
        return LeftOut("its name suggests an outcome or a sum of outcomes")
    if column.distinct < 2:
        return LeftOut("it never varies")
    if column.is_date or (column.is_epoch and column.mentions(words.TIME)):
        return LeftOut("it is a time")
    separator = sample.source.findings.form.list_separator
    if column.is_bracketed or find_separator(sample, [column]) == separator:
        return "categories"
    if column.is_number and not (column.is_flag or column.is_padded or column.mentions(words.CODE)):
        return "number"
    if column.distinct > max(20, 0.8 * column.filled) or (
        column.distinct == column.filled and column.mentions("name|title|email|description|url")
    ):
        return LeftOut("nearly every row has a value of its own")
    return "category"


def side_of(logs: Sample, column: Column, roles: Roles, outcomes: list[Column]) -> Side | LeftOut:
    """Only what the values show to precede ranking is a feature: all else may be an outcome."""
    if roles.item and logs.is_steady(column, roles.item.sql):
        return "item"
    if roles.user and logs.is_steady(column, roles.user.sql):
        return "user"
    keys = roles.slate_keys
    if keys and logs.is_steady(column, keys):
        if any(_follows_slate(logs, column, keys, outcome) for outcome in outcomes):
            return LeftOut("it tells whether the slate had an outcome")
        return "context"
    if keys and not logs.repeats(keys) and column.is_named(words.CONTEXT):
        return "context"
    if column.distinct < 2 and column.filled in (0, logs.rows):
        return LeftOut("it never varies")
    return LeftOut("it varies by impression; it may be a task, or data.columns.position")


def _follows_slate(logs: Sample, column: Column, keys: str, outcome: Column) -> bool:
    value = values.read_number(logs.source, column.name).value if column.is_number else column.sql
    frame = logs.source.db.sql(f"""SELECT min({value}) AS feature,
        max(coalesce(as_flag({outcome.sql}), 0))::DOUBLE AS outcome
        FROM {logs.source.table} GROUP BY {keys} ORDER BY hash({keys})""").df()
    return telling(frame["feature"], frame["outcome"], binary=True) > GIVES_AWAY
