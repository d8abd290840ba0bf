"""Outcomes that cannot be true, such as a timestamp sent as a watch time, count as unknown."""

from collections.abc import Mapping

from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.limits import MAX_OUTCOME
from slaterank.config.schema import Schema

Ranges = Mapping[str, tuple[float, float]]
"""The least and greatest credible outcome, by task."""

LEAST_ROWS = 20
TAIL_SHARE, LEAST_TAIL = 0.001, 3
REACH = 10


def credible_ranges(db: DuckDBPyConnection, schema: Schema, rows: str) -> Ranges:
    """`REACH` times as far from the median as the tail begins, among values that differ from it.

    An outcome within that moves the mean of a thousand others by a few percent at most.
    """
    ranges = {}
    for name in (name for name, task in schema.tasks.items() if task.kind != "binary"):
        label = columns.label(name)
        [(median,)] = db.sql(f"SELECT median({label}) FROM {rows}").fetchall()
        far = f"SELECT abs({label} - {median or 0}::DOUBLE) AS far FROM {rows} WHERE far > 0"
        if (count := db.sql(far).shape[0]) >= LEAST_ROWS:
            tail = max(LEAST_TAIL, round(count * TAIL_SHARE))
            [(start,)] = db.sql(f"{far} ORDER BY far DESC LIMIT 1 OFFSET {tail}").fetchall()
            ranges[name] = median - REACH * start, median + REACH * start
    return ranges


def set_aside(db: DuckDBPyConnection, schema: Schema, table: str, ranges: Ranges) -> int:
    """Make the incredible outcomes of a table unknown, and return how many rows had one."""
    credible = {}
    for name, task in schema.tasks.items():
        label, (least, most) = columns.label(name), ranges.get(name, (-MAX_OUTCOME, MAX_OUTCOME))
        between = f"BETWEEN {least}::DOUBLE AND {most}::DOUBLE"
        credible[label] = f"{label} {'IN (0, 1)' if task.kind == 'binary' else between}"
    kept = ", ".join(f"{label} = if({test}, {label}, NULL)" for label, test in credible.items())
    update = f"UPDATE {table} SET {kept} WHERE NOT ({' AND '.join(credible.values())})"
    return int(db.execute(update).fetchall()[0][0])
