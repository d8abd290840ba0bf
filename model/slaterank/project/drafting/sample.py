"""The first rows of a table, with what each of its columns looks like."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import duckdb
import pandas as pd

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
NUMBERS = r'[][{}()\s,;|"\d.eE+-]+'
PROSE = r"\pL\S* +\S+ +\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"  # three words or so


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
    is_fractional: bool  # numbers, alone or in a list, of which some are not whole
    is_prose: bool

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
        self._paths = find_files(findings.root, pattern)
        self.source = Source(db, findings, table)
        if not self._load(()):
            findings.stop_if_failed()
            raise SlaterankError(f"{pattern} has no rows: check the path.")

    def add_rows_with(self, wanted: Mapping[str, str]) -> None:
        """Add, from all the files, the rows whose columns have a value that its query gives."""
        db, findings, table = self.source.db, self.source.findings, self.source.table
        if not self._is_whole:
            db.execute(f"DROP TABLE {table}")
            self.source = Source(db, Findings(findings.root, findings.form), table)
            self._load(_matches(read_parts(db, self._paths, findings.form), wanted))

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

    def is_steady(self, column: Column, keys: str, across: str | None = None) -> bool:
        """Whether rows that share the keys share the value. False if too few rows share them.

        Groups with only the commonest value prove nothing: a rare outcome leaves most of them so.
        Nor do groups with one value of `across`, such as the users who were shown one slate.
        """
        table, value = self.source.table, f"hash({column.sql})"
        several = f"count(DISTINCT hash({across}))" if across else "count(*)"
        [(steady,)] = self.source.db.sql(f"""SELECT avg(same::INT) >= {MOSTLY} FROM (
            SELECT min({value}) = max({value}) AS same FROM {table} GROUP BY {keys}
            HAVING {several} > 1 AND bool_or({value} <> (SELECT mode({value}) FROM {table}))
        )""").fetchall()
        return bool(steady) and self.repeats(keys)

    def series(self, expression: str) -> "pd.Series[float]":
        """A value for each row, always in the same order."""
        query = f"SELECT {expression} AS value FROM {self.source.table} ORDER BY rowid"
        return self.source.db.sql(query).df()["value"]

    def repeats(self, keys: str) -> bool:
        return self.group_size(keys) >= SEVERAL

    def _load(self, more: Iterable[Part]) -> int:
        db, paths = self.source.db, self._paths[:: -(-len(self._paths) // FILES)]
        heads = _heads(db, self.source.findings, paths)
        if not (first := next(heads, None)):
            return 0
        self.source.load(chain([first], heads, more), [name for name, _ in first.columns if name])
        self.describe()
        self._is_whole = paths == self._paths and self.rows < ROWS // len(paths)
        return self.rows

    def _column(self, name: str, sql: str) -> Column:
        tests = [
            f"as_flag({sql}) IS NOT NULL",
            f"coalesce(with_point({sql}), with_comma({sql})) IS NOT NULL",
            rf"regexp_matches({sql}, '^\d{{1,4}}[-./]\w{{1,3}}[-./]\d{{2}}')"
            f" OR as_loose_time({sql}) IS NOT NULL AND NOT regexp_full_match({sql}, '[0-9.,]+')",
            f"as_time({sql}) IS NOT NULL",
            rf"regexp_full_match({sql}, '0\d+')",
            f"{sql}[1] = '[' AND {sql}[-1] = ']'",
            f"regexp_full_match({sql}, '{NUMBERS}')",
            rf"regexp_matches({sql}, '\.\d*[1-9]')",
            f"regexp_matches({sql}, '{PROSE}')",
        ]
        shares = ", ".join(f"coalesce(weighted_avg(({test})::INT, n), 0)" for test in tests)
        [(filled, distinct, *found)] = self.source.db.sql(
            f"""SELECT coalesce(sum(n), 0), count(*), {shares} FROM (
                SELECT {sql}, count(*) AS n FROM {self.source.table} GROUP BY ALL
            ) WHERE NOT is_blank({sql})"""
        ).fetchall()
        flag, number, date, epoch, padded, bracketed, digits, fraction, prose = found
        return Column(
            name,
            sql,
            filled,
            distinct,
            is_flag=flag >= MOSTLY,
            is_number=number >= MOSTLY > date,
            is_date=date >= MOSTLY,
            is_epoch=epoch >= MOSTLY > date,
            is_padded=padded > 0,
            is_bracketed=bracketed >= MOSTLY,
            is_fractional=digits >= MOSTLY > date and fraction > 0,
            is_prose=prose >= 0.5,
        )


def _matches(parts: Iterable[Part], wanted: Mapping[str, str]) -> Iterator[Part]:
    for part in parts:
        cells = {plain(name): sql for name, sql in part.columns}
        if all(plain(name) in cells for name in wanted):
            tests = (f"({cells[plain(name)]}) IN ({query})" for name, query in wanted.items())
            yield replace(part, relation=f"(FROM {part.relation} WHERE {' AND '.join(tests)})")


def _heads(db: duckdb.DuckDBPyConnection, findings: Findings, paths: list[Path]) -> Iterator[Part]:
    for part in read_parts(db, paths, findings.form):
        if part.relation:
            yield replace(part, relation=f"(FROM {part.relation} LIMIT {ROWS // len(paths)})")
