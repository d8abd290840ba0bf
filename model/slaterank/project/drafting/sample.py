"""The first rows of a table, with what each of its columns looks like."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import duckdb

from slaterank.errors import SlaterankError
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files.formats import Part, read_parts
from slaterank.ingest.files.paths import find_files
from slaterank.ingest.files.source import Source, plain
from slaterank.project.drafting import words

FILES = 10
ROWS = 50_000
SEVERAL = 1.2  # rows to a key, on average
MOSTLY = 0.99  # a few bad cells are for `ingest` to name, and do not change what a column is


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    filled: int
    distinct: int
    is_flag: bool
    is_number: bool
    is_date: bool
    is_epoch: bool
    is_padded: bool  # digits with a leading zero, as in a postcode
    is_bracketed: bool

    def is_named(self, pattern: str) -> bool:
        """Whether the whole name matches, or the last part of a nested one."""
        names = self.name.replace(".", ""), self.name.rsplit(".", 1)[-1]
        return any(re.fullmatch(pattern, plain(name)) for name in names)

    def mentions(self, pattern: str) -> bool:
        """Whether a word of the name matches."""
        return any(re.fullmatch(pattern, word) for word in words.of(self.name))


class Sample:
    def __init__(
        self, db: duckdb.DuckDBPyConnection, findings: Findings, table: str, pattern: str
    ) -> None:
        paths = find_files(findings.root, pattern)
        parts = _heads(db, findings, paths[:: -(-len(paths) // FILES)])
        if not (first := next(parts, None)):
            raise SlaterankError(f"{pattern} has no rows: check the path.")
        self.source = Source(db, findings, table)
        self.source.load(chain([first], parts), [name for name, _ in first.columns if name])
        self.describe()
        if not self.rows:
            findings.stop_if_failed()
            raise SlaterankError(f"{pattern} has no rows: check the path.")

    def describe(self) -> None:
        self.rows = self.source.count()
        self.columns = [self._column(name, sql) for name, sql in self.source.columns.items()]

    def named(self, name: str | None) -> Column | None:
        return next((c for c in self.columns if plain(c.name) == plain(name or "")), None)

    def value(self, expression: str, clauses: str = "") -> float:
        [(value,)] = self.source.db.sql(
            f"SELECT {expression} FROM {self.source.table} {clauses}"
        ).fetchall()
        return float(value or 0)

    def mostly(self, condition: str, among: str = "true") -> bool:
        return self.value(f"avg(coalesce({condition}, false)::INT)", f"WHERE {among}") >= MOSTLY

    def group_size(self, keys: str) -> float:
        return self.rows / self.value(f"count(DISTINCT hash({keys}))")

    def is_steady(self, column: Column, keys: str) -> bool:
        """Whether rows that share the keys share the value. False if too few rows share them.

        Groups with only the commonest value prove nothing: a rare outcome leaves most of them so.
        """
        table, value = self.source.table, f"hash({column.sql})"
        [(steady,)] = self.source.db.sql(f"""SELECT avg(same::INT) >= {MOSTLY} FROM (
            SELECT min({value}) = max({value}) AS same FROM {table} GROUP BY {keys}
            HAVING count(*) > 1 AND bool_or({value} <> (SELECT mode({value}) FROM {table}))
        )""").fetchall()
        return bool(steady) and self.repeats(keys)

    def repeats(self, keys: str) -> bool:
        return self.group_size(keys) >= SEVERAL

    def _column(self, name: str, sql: str) -> Column:
        tests = [
            f"as_flag({sql}) IS NOT NULL",
            f"coalesce(with_point({sql}), with_comma({sql})) IS NOT NULL",
            rf"regexp_matches({sql}, '^\d{{1,4}}[-./]\w{{1,3}}[-./]\d{{2}}')"
            f" OR as_loose_time({sql}) IS NOT NULL AND NOT regexp_full_match({sql}, '[0-9.,]+')",
            f"as_time({sql}) IS NOT NULL",
            rf"regexp_full_match({sql}, '0\d+')",
            f"{sql}[1] = '[' AND {sql}[-1] = ']'",
        ]
        shares = ", ".join(f"coalesce(avg(({test})::INT), 0)" for test in tests)
        [(filled, distinct, flag, number, date, epoch, padded, bracketed)] = self.source.db.sql(
            f"""SELECT count(*), count(DISTINCT {sql}), {shares}
            FROM {self.source.table} WHERE NOT is_blank({sql})"""
        ).fetchall()
        flags = (flag >= MOSTLY, number >= MOSTLY > date, date >= MOSTLY, epoch >= MOSTLY > date)
        return Column(name, sql, filled, distinct, *flags, padded > 0, bracketed >= MOSTLY)


def _heads(db: duckdb.DuckDBPyConnection, findings: Findings, paths: list[Path]) -> Iterator[Part]:
    for part in read_parts(db, paths, findings.form):
        if part.relation:
            yield replace(part, relation=f"(FROM {part.relation} LIMIT {ROWS // len(paths)})")
