"""The files of one table, loaded as text, with each row's origin kept for error messages."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import duckdb

from slaterank.config.data import Dialect
from slaterank.database import literal
from slaterank.ingest.checks.problems import EXAMPLES, Findings
from slaterank.ingest.files.formats import Part, parsing, plain
from slaterank.ingest.files.text import QUOTING

NAMES_LISTED = 30
NULLS = ["", r"\N", r"\\N", "__HIVE_DEFAULT_PARTITION__"]


class Rule(NamedTuple):
    name: str  # what must hold
    column: str  # as the user names it
    value: str  # SQL: what to show of a row
    broken: str  # SQL: true of a row that breaks the rule
    trouble: str  # follows the value, and ends with the remedy. Empty: `name` follows a count


@dataclass
class Source:
    """A table of text in `db`, with the columns `_file` (an index into `paths`) and `_row`."""

    db: duckdb.DuckDBPyConnection
    findings: Findings
    table: str
    form: Dialect
    columns: dict[str, str] = field(default_factory=dict)  # the wanted names that were found
    paths: list[Path] = field(default_factory=list)
    offered: dict[str, None] = field(default_factory=dict)  # all names in the files, in order
    delimiters: set[str | None] = field(default_factory=set)

    def load(self, parts: Iterable[Part], wanted: Iterable[str]) -> None:
        """Keep the wanted columns. One that only some files have is empty in the others."""
        slots = {name: f"c{n}" for n, name in enumerate(dict.fromkeys(wanted))}
        declared = ", ".join(f"{slot} VARCHAR" for slot in ["_unfit", *slots.values()])
        self.db.execute(f"CREATE TABLE {self.table} (_file INT, _row BIGINT, {declared})")
        having = Counter[str]()
        for part in (each.opened(self.db, slots) for each in parts):
            self.paths += [part.path] * (self.paths[-1:] != [part.path])
            self.delimiters.add(part.delimiter)
            self.offered |= dict.fromkeys(name for name, _ in part.columns)
            found = {name: sql for name in slots if (sql := self._match(part, name))}
            self.columns |= {name: slots[name] for name in found}
            rows = self._insert(part, {slots[name]: sql for name, sql in found.items()})
            having.update(dict.fromkeys(["", *found], rows))
        for name in self.columns:
            self.findings.note(having[""] - having[name], f"rows have no column `{name}`")
        nested = ", or is broken JSON" * any("." in name for name in self.columns)
        trouble = f"does not fit the header{nested}; check its cells, {QUOTING}"
        self.check([Rule("rows fit the header", "", "_unfit", "_unfit IS NOT NULL", trouble)])
        self.drop("_unfit IS NOT NULL")
        if self.columns:
            empty = self.drop(f"coalesce({', '.join(self.columns.values())}) IS NULL")
            self.findings.note(empty, "rows were left out, as all that is read of them is empty")

    def expect_column(self, name: str, key: str) -> None:
        if name not in self.columns:
            offered = ", ".join(map(repr, list(self.offered)[:NAMES_LISTED])) or "empty lines"
            other = ", or set it to null if there are no users" * (key == "data.columns.user")
            problem = f"{self.name} has no column `{name}`, only {offered}: correct `{key}`{other}."
            self.findings.refuse("the column exists", name, problem)

    def check(self, rules: Sequence[Rule], table: str | None = None) -> None:
        """Record the rows that break these rules, here or in a table made from this one."""
        table = table or self.table
        counts = ", ".join(f"count(*) FILTER ({rule.broken})" for rule in rules)
        [failures] = self.db.sql(f"SELECT {counts} FROM {table}").fetchall()
        for rule, count in zip(rules, failures, strict=True):
            if not rule.trouble:
                self.findings.note(count, rule.name)
            elif count:
                rows = self.db.sql(f"""SELECT _file, _row, min({rule.value}) FROM {table}
                    WHERE {rule.broken} GROUP BY ALL ORDER BY ALL LIMIT {EXAMPLES}""").fetchall()
                examples = [self.findings.example(self.paths[f], row, v) for f, row, v in rows]
                self.findings.refuse_rows(rule.name, rule.column, rule.trouble, count, examples)

    def count(self, condition: str = "true", table: str | None = None) -> int:
        query = f"SELECT count(*) FROM {table or self.table} WHERE {condition}"
        return int(self.db.sql(query).fetchall()[0][0])

    def first(self, name: str) -> str:
        """The first cell of a column that is not blank, if any."""
        raw = self.columns[name]
        found = self.db.sql(f"SELECT {raw} FROM {self.table} WHERE NOT is_blank({raw})").limit(1)
        return str((found.fetchone() or [""])[0])

    def drop(self, condition: str) -> int:
        return int(self.db.execute(f"DELETE FROM {self.table} WHERE {condition}").fetchall()[0][0])

    @property
    def name(self) -> str:
        return self.findings.file_name(self.paths[0])

    def _match(self, part: Part, name: str) -> str | None:
        alike = [(held, sql) for held, sql in part.columns if plain(held) == plain(name)]
        matches = [sql for held, sql in alike if held == name] or [sql for _, sql in alike]
        if len(matches) > 1:
            file = self.findings.file_name(part.path)
            problem = f"{file} has {len(matches)} columns named `{name}`: rename all but one."
            self.findings.refuse("the column's name is unique", name, problem)
        return matches[0] if matches else None

    def _insert(self, part: Part, cells: dict[str, str]) -> int:
        if part.columns and not cells:
            names = ", ".join(repr(name) for name, _ in part.columns[:NAMES_LISTED])
            problem = (
                f"{self.findings.file_name(part.path)} has none of the columns that params.yaml "
                f"names, but {names}. If that is data, name them in `{self.form.key('header')}`."
            )
            self.findings.refuse("the file has a header", "", problem)
        nulls = ", ".join(map(literal, NULLS + self.form.nulls))
        values = "".join(f", {sql} AS {slot}" for slot, sql in cells.items())
        known = "".join(f", if({slot} IN ({nulls}), NULL, {slot}) AS {slot}" for slot in cells)
        text = f"SELECT {part.row} AS _row, {part.unfit} AS _unfit {values} FROM {part.relation}"
        with parsing(part.path):
            [(rows,)] = self.db.execute(f"""INSERT INTO {self.table} BY NAME SELECT _row, _unfit,
                {len(self.paths) - 1} AS _file {known} FROM ({text})""").fetchall()
        return int(rows)
