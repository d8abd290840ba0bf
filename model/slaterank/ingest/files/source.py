"""The files of one table, loaded as text, with each row's origin kept for error messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import duckdb

from slaterank.ingest.checks.problems import EXAMPLES, Findings
from slaterank.ingest.files.formats import Part, parsing

NAMES_LISTED = 30


class Rule(NamedTuple):
    name: str  # what must hold
    column: str  # as the user names it
    value: str  # SQL: what to show of a row
    broken: str  # SQL: true of a row that breaks the rule
    trouble: str  # follows the value, and ends with the remedy


def plain(name: str) -> str:
    """What `User_ID `, `user id` and `userId` have in common."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()


@dataclass
class Source:
    """A table of text in `db`, with the columns `_file` (an index into `paths`) and `_row`."""

    db: duckdb.DuckDBPyConnection
    findings: Findings
    table: str
    columns: dict[str, str] = field(default_factory=dict)  # the wanted names that were found
    paths: list[Path] = field(default_factory=list)
    offered: dict[str, None] = field(default_factory=dict)  # all names in the files, in order
    lists: set[str] = field(default_factory=set)
    delimiters: set[str | None] = field(default_factory=set)

    def load(self, parts: Iterable[Part], wanted: Iterable[str]) -> None:
        """Keep the wanted columns. One that only some files have is empty in the others."""
        slots = {name: f"c{n}" for n, name in enumerate(dict.fromkeys(wanted))}
        declared = ", ".join(f"{slot} VARCHAR" for slot in slots.values())
        self.db.execute(f"CREATE TABLE {self.table} (_file INT, _row BIGINT, {declared})")
        loaded = []
        for part in parts:
            found = {name: sql for name in slots if (sql := self._match(part, name))}
            loaded.append((self._insert(part, {slots[n]: sql for n, sql in found.items()}), found))
            self.columns |= {name: slots[name] for name in found}
            self.offered |= dict.fromkeys(name for name, _ in part.columns)
            self.lists |= {name for name in found if plain(name) in map(plain, part.lists)}
            self.delimiters.add(part.delimiter)
        for name in self.columns:
            lacking = sum(rows for rows, found in loaded if name not in found)
            self.findings.note(lacking, f"rows come from files that have no column `{name}`")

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
            if count:
                rows = self.db.sql(f"""SELECT _file, _row, min({rule.value}) FROM {table}
                    WHERE {rule.broken} GROUP BY ALL ORDER BY ALL LIMIT {EXAMPLES}""").fetchall()
                examples = self.findings.locate([(self.paths[f], row, v) for f, row, v in rows])
                self.findings.refuse_rows(rule.name, rule.column, rule.trouble, count, examples)

    def count(self, condition: str = "true", table: str | None = None) -> int:
        query = f"SELECT count(*) FROM {table or self.table} WHERE {condition}"
        return int(self.db.sql(query).fetchall()[0][0])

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
        self.paths.append(part.path)
        if not part.relation:
            return 0
        if not cells:
            file = self.findings.file_name(part.path)
            names = ", ".join(repr(name) for name, _ in part.columns[:NAMES_LISTED])
            problem = f"{file} has none of the columns that params.yaml names, but {names}."
            self.findings.refuse("the file has a header", "", problem)
            return 0
        values = ", ".join(f"nullif({sql}, '') AS {slot}" for slot, sql in cells.items())
        with parsing(part.path, self.findings.form):
            [(rows,)] = self.db.execute(f"""INSERT INTO {self.table} BY NAME
                FROM (SELECT {len(self.paths) - 1} AS _file, {part.row} AS _row, {values}
                      FROM {part.relation})
                WHERE coalesce({", ".join(cells)}) IS NOT NULL""").fetchall()
        if part.delimiter:
            self._refuse_ragged_rows(part)
        return int(rows)

    def _refuse_ragged_rows(self, part: Part) -> None:
        ragged = self.db.sql(r"""SELECT DISTINCT line, trim(csv_line, chr(10)) FROM reject_errors
            WHERE regexp_matches(csv_line, '[^\s,;|"]') ORDER BY line""").fetchall()
        self.db.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
        if ragged:
            examples = [
                self.findings.example(part.path, part.lines_above + line, text)
                for line, text in ragged[:EXAMPLES]
            ]
            trouble = "does not fit the header; mend its quotes and its number of cells"
            self.findings.refuse_rows("rows fit the header", "", trouble, len(ragged), examples)
