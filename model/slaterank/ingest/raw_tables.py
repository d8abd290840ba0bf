"""One reading of a project's data: where its tables come from, and what reading them finds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import duckdb

from slaterank.config import Params
from slaterank.config.data import Table
from slaterank.config.limits import MAX_CELL_CHARACTERS
from slaterank.config.schema import Feature
from slaterank.ingest.checks.own_columns import keep_expected, key_of
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files.formats import Part
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import Reading

Tables = Mapping[Table, Iterable[Part]]


class Readable(Protocol):
    """What `ingest` needs of a kind of feature."""

    @property
    def stored(self) -> str: ...

    def read(self, source: Source, name: str) -> Reading: ...

    def glance(self, column: str) -> str: ...


Kinds = Mapping[str, Readable]


@dataclass(frozen=True)
class Intake:
    db: duckdb.DuckDBPyConnection
    params: Params
    findings: Findings
    tables: Tables
    kinds: Kinds

    def read(self, source: Source, feature: Feature) -> Reading:
        """All null if the files lack the column."""
        kind = self.kinds[feature.kind]
        held = feature.name in source.columns
        return kind.read(source, feature.name) if held else Reading.none(kind.stored)

    def is_text(self, feature: Feature) -> bool:
        return self.kinds[feature.kind].stored == "VARCHAR"

    def _texts(self) -> set[str]:
        features = (feature for side in self.params.attributes.values() for feature in side)
        return {f.name for f in features if self.kinds[f.kind].stored != "DOUBLE"}

    def load(self, table: Table, wanted: Iterable[str | None]) -> Source:
        expectations = enumerate(self.params.data.expectations)
        expected = {key_of(n): own.column for n, own in expectations if own.table == table}
        source = Source(self.db, self.findings, f"raw_{table}", self.params.data.dialect(table))
        source.load(self.tables[table], [*filter(None, wanted), *expected.values()])
        for key, name in expected.items():
            source.expect_column(name, key)
        return source

    def parse(self, table: Table, source: Source, readings: Mapping[str, Reading], to: str) -> None:
        """Check the source, and put a table of its values, under these names, in its place."""
        limit = MAX_CELL_CHARACTERS
        trouble = f"is longer than {limit:,} characters, the limit; shorten it"
        rules = [
            Rule("cells are within the limit", name, raw, f"len({raw}) > {limit}", trouble)
            for name, raw in source.columns.items()
        ]
        rules += [rule for reading in readings.values() for rule in reading.rules]
        source.check(list(dict.fromkeys(rules)))
        keep_expected(source, self.params, table, self._texts())
        values = ", ".join(f'{reading.value} AS "{name}"' for name, reading in readings.items())
        self.db.execute(f"""CREATE TABLE {to} AS SELECT _file, _row, {values} FROM {source.table};
            DROP TABLE {source.table}""")
