"""Tables kept as folders of Parquet files, each small enough to hold in memory."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from slaterank.config.schema import Schema
from slaterank.database import literal, part, scan

PART_ROWS = 1_000_000
_ROW_GROUP = 50_000


def write_parts(folder: Path, tables: Iterable[pa.Table]) -> None:
    """Replace the folder. Old files are unlinked, not rewritten: a snapshot may share them."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, table in enumerate(tables):
        pq.write_table(table.combine_chunks(), part(folder, number), row_group_size=_ROW_GROUP)


def user_ranges(db: DuckDBPyConnection, impressions: Path, schema: Schema) -> list[str]:
    """Conditions for the ascending ranges of users whose rows make one part each."""
    return _key_ranges(db, impressions, "user_id", "count(*)", part_rows(schema))


def part_rows(schema: Schema) -> int:
    """Fewer, where rows are wide."""
    return max(1, PART_ROWS // (1 + len(schema.attributes["candidate"]) // 20))


def _key_ranges(
    db: DuckDBPyConnection, impressions: Path, key: str, weight: str, most: int
) -> list[str]:
    bounds = db.sql(f"""
        SELECT min({key}), max({key}) FROM (
            SELECT {key}, sum({weight}) OVER (ORDER BY {key}) - {weight} AS before
            FROM {scan(impressions)} GROUP BY {key}
        ) GROUP BY before // {most} ORDER BY 1
    """).fetchall()
    return [f"{key} BETWEEN {literal(first)} AND {literal(last)}" for first, last in bounds]
