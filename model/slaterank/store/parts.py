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
_LIST_VALUES_PER_ROW = 12  # so many values of a history list take about the memory of one row
_ROW_GROUP = 50_000


def write_parts(folder: Path, tables: Iterable[pa.Table]) -> None:
    """Replace the folder. Old files are unlinked, not rewritten: a snapshot may share them."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for number, table in enumerate(tables):
        pq.write_table(table.combine_chunks(), part(folder, number), row_group_size=_ROW_GROUP)


def user_weight(schema: Schema) -> str:
    """SQL for a user's share of a part: their rows, or more if short slates repeat long lists."""
    lists, length = 2 + len(schema.tasks), schema.features.history.recent_items
    values = f"count_if(position = 0) * {lists} * least(count(*), {length})"
    return f"CAST(greatest(count(*), floor({values} / {_LIST_VALUES_PER_ROW})) AS BIGINT)"


def user_ranges(db: DuckDBPyConnection, impressions: Path, schema: Schema) -> list[str]:
    """Conditions for the ascending ranges of users whose rows make one part each."""
    return _key_ranges(db, impressions, "user_id", user_weight(schema), PART_ROWS)


def item_ranges(db: DuckDBPyConnection, impressions: Path) -> list[str]:
    """The same for items. Each costs a scan of the impressions and holds narrow rows: so, fewer."""
    return _key_ranges(db, impressions, "item_id", "count(*)", 2 * PART_ROWS)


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
