"""One reading of a project's data: where its tables come from, and what reading them finds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import duckdb

from slaterank.config import Params
from slaterank.config.data import Table
from slaterank.data.files import Part
from slaterank.data.findings import Findings
from slaterank.data.source import Source

Tables = Mapping[Table, Iterable[Part]]


@dataclass(frozen=True)
class Intake:
    db: duckdb.DuckDBPyConnection
    params: Params
    findings: Findings
    tables: Tables

    def load(self, table: Table, wanted: Iterable[str | None]) -> Source:
        source = Source(self.db, self.findings, f"raw_{table}")
        source.load(self.tables[table], filter(None, wanted))
        return source
