"""The first rows of a table, with what each of its columns looks like."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import duckdb
import pandas as pd

from slaterank.config.data import Dialect
from slaterank.database import literal
from slaterank.ingest.files.formats import Part, plain
from slaterank.ingest.files.source import NULLS, Source
from slaterank.project.drafting import words

FILES = 10
ROWS, HEAD_ROWS = 50_000, 2000
SEVERAL = 1.2  # rows to a key, on average
MOSTLY = 0.99  # a few bad cells are for `ingest` to name, and do not change what a column is
NUMBERS = r'[][{}()\s,;|"\d.eE+-]+'
OBJECTS = re.compile(r"""(\[\s*)?\{\s*(["']|\w+=|\})|[^ ,;|]+[-:][01]([ ,;|][^ ,;|]+[-:][01])*$""")
MOST_VALUES = 200
ENOUGH_GROUPS = 12
PROSE = r"\pL\S* +\S+ +\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}"  # three words or so


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    filled: int
    distinct: int
    flags: float  # the share of the filled cells that are yes or no
    numbers: float  # the share that are numbers, flags among them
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


Read = Callable[[Path, Dialect], Iterable[Part]]
Tests = Mapping[str, str]  # for some columns, the SQL that follows one in a condition


class Sample:
    def __init__(self, source: Source, paths: list[Path], read: Read) -> None:
        """Its rows are in the table of `source`, once they are loaded."""
        self.source, self.paths, self._read = source, paths, read
        self._tests: Tests = {}
        self.unfolded: set[str] = set()  # the columns that had a value for each of several items

    def like(self, table: str) -> Sample:
        return Sample(replace(self.source, table=table), self.paths, self._read)

    def load(
        self, tests: Tests | None = None, more: Tests | None = None, describe: bool = True
    ) -> None:
        """The first rows that pass the `tests`, and all of those that also pass `more`."""
        old, self._tests = self.source, self._tests if tests is None else tests
        old.db.execute(f"DROP TABLE IF EXISTS {old.table}")
        self.source, self.is_whole = Source(old.db, old.findings, old.table, old.form), True
        names = self._names()
        others = self._passing(self.paths, {**self._tests, **more}) if more else ()
        self.source.load(chain(self._heads(), others), names)
        if describe:
            self.describe()

    def read_as(self, **keys: object) -> None:
        self.source.form = self.source.form.model_copy(update=keys)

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
        return self.rows / (self.value(f"count(DISTINCT hash({keys}))") or 1)

    def is_steady(self, column: Column, keys: str, across: str | None = None) -> bool:
        """Whether rows that share the keys share the value. False if too few rows share them."""
        same, groups = self.steadiness(column, keys, across)
        return same >= MOSTLY and (self.repeats(keys) or bool(across and groups >= ENOUGH_GROUPS))

    def steadiness(self, column: Column, keys: str, across: str | None = None) -> tuple[float, int]:
        """The share of groups of rows with these keys that have one value, and their number.

        Groups with only the commonest value prove nothing: a rare outcome leaves most of them so.
        Nor do groups with one value of `across`, such as the users who were shown one slate.
        """
        table, value = self.source.table, f"hash({column.sql})"
        several = f"count(DISTINCT hash({across}))" if across else "count(*)"
        [(same, groups)] = self.source.db.sql(f"""SELECT avg(same::INT), count(*) FROM (
            SELECT min({value}) = max({value}) AS same FROM {table} GROUP BY {keys}
            HAVING {several} > 1 AND bool_or({value} <> (SELECT mode({value}) FROM {table}))
        )""").fetchall()
        return same or 0, groups

    def series(self, expression: str) -> pd.Series[float]:
        """A value for each row, always in the same order."""
        query = f"SELECT {expression} AS value FROM {self.source.table} ORDER BY rowid"
        return self.source.db.sql(query).df()["value"]

    def repeats(self, keys: str) -> bool:
        return self.group_size(keys) >= SEVERAL

    def values_of(self, column: Column, among: str = "true") -> dict[str, int]:
        """The commonest, with their rows."""
        return dict(
            self.source.db.sql(f"""SELECT {column.sql}, count(*) FROM {self.source.table}
                WHERE {column.sql} IS NOT NULL AND {among}
                GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_VALUES}""").fetchall()
        )

    def _names(self) -> list[str]:
        """Those of the first file, with the fields of a column that holds objects in its place."""
        db, parts = self.source.db, self._passing(self.paths, self._tests)
        part = next(
            (part for part in parts if db.sql(f"FROM {part.relation} LIMIT 1").fetchall()), None
        )
        if not part:
            return [name for name, _ in next(iter(self._passing(self.paths, {}))).columns] or ["_"]
        nested: list[str] = []
        while deeper := [name for name in _with_objects(db, part) if name not in nested]:
            part, nested = part.opened(db, [f"{name}.*" for name in deeper]), nested + deeper
        names = [name for name, _ in part.columns if name]
        return [
            n for n in names if not any(other.startswith(f"{n}.") for other in names if n in nested)
        ]

    def _heads(self) -> Iterator[Part]:
        paths = self.paths[:: -(-len(self.paths) // FILES)]
        self.is_whole = paths == self.paths
        for number, path in enumerate(paths, 1):
            end = ROWS * number // len(paths)
            for part in self._passing([path], self._tests):
                rows = f"SELECT *, {part.row} AS _line FROM {part.relation}"
                yield replace(
                    part, relation=f"({rows} LIMIT {end - self.source.count()})", row="_line"
                )
                if self.source.count() == end:
                    self.is_whole = False
                    break

    def _passing(self, paths: list[Path], tests: Tests) -> Iterator[Part]:
        for path in paths:
            for part in (
                p.opened(self.source.db, tests) for p in self._read(path, self.source.form)
            ):
                cells = {plain(name): sql for name, sql in part.columns}
                held = [
                    f"({cells.get(plain(name), 'NULL')}) {test}" for name, test in tests.items()
                ]
                yield replace(
                    part, relation=f"(FROM {part.relation} WHERE {' AND '.join(['true', *held])})"
                )

    def _column(self, name: str, sql: str) -> Column:
        time = self.source.form.time or ""
        declared = f"try(strptime({sql}, {literal(time)}))" if "%" in time else "NULL"
        tests = [
            f"as_flag({sql}) IS NOT NULL",
            f"coalesce(with_point({sql}), with_comma({sql})) IS NOT NULL",
            rf"regexp_matches({sql}, '^\d{{1,4}}[-./]\w{{1,3}}[-./]\d{{2}}')"
            f" OR {declared} IS NOT NULL"
            f" OR as_loose_time({sql}) IS NOT NULL AND NOT regexp_full_match({sql}, '[0-9.,]+')",
            f"as_time({sql}) IS NOT NULL",
            rf"regexp_full_match({sql}, '0\d+')",
            f"{sql}[1] = '[' AND {sql}[-1] = ']' OR is_array({sql})",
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
            flags=flag,
            numbers=number,
            is_flag=flag >= MOSTLY,
            is_number=number >= MOSTLY > date,
            is_date=date >= MOSTLY,
            is_epoch=epoch >= MOSTLY > date,
            is_padded=padded > 0,
            is_bracketed=bracketed >= MOSTLY,
            is_fractional=digits >= MOSTLY > date and fraction > 0,
            is_prose=prose >= 0.5,
        )


def _with_objects(db: duckdb.DuckDBPyConnection, part: Part) -> list[str]:
    """The columns whose first cells are objects, or lists of them."""
    cells = ", ".join(["NULL", *(sql for _, sql in part.columns)])
    first = db.sql(f"SELECT {cells} FROM {part.relation} LIMIT {HEAD_ROWS}").fetchall()
    found = []
    for (name, _), column in zip(part.columns, list(zip(*first, strict=True))[1:], strict=True):
        filled = set(column) - {None, "[]", *NULLS}
        if all(map(OBJECTS.match, filled)) and re.search("[{ ,;|]", "".join(filled)):
            found.append(name)
    return found
