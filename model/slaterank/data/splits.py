"""Which impressions train, validate and test, as SQL for the column `split`."""

from itertools import accumulate

import duckdb

from slaterank import columns
from slaterank.config.data import Split


def split_of_logged_row(split: Split) -> str:
    """MD5, unlike DuckDB's own hash, is the same in every version."""
    if split.by == "column":
        return "_given"
    if split.by == "time":
        return "NULL::VARCHAR"
    keys = "slate_id" if split.by == "slate" else "slate_id, item_id"
    draw = f"md5_number_lower(concat_ws(chr(31), {split.seed}, {keys})) / {2.0**64}"
    return _cut(draw, [str(share) for share in _ends(split)])


def split_after_feedback(db: duckdb.DuckDBPyConnection, split: Split) -> str:
    """By time, feedback takes its turn in the table `slates`. Otherwise its new rows train."""
    if split.by != "time":
        return f"coalesce(split, '{columns.TRAIN}')"
    [(slates,)] = db.sql("SELECT count(*) FROM slates").fetchall()
    ordered = "SELECT epoch_us(shown_at) FROM slates ORDER BY shown_at"
    places = [min(round(slates * end), slates - 1) for end in _ends(split)]
    starts = [db.sql(f"{ordered} LIMIT 1 OFFSET {place}").fetchall()[0][0] for place in places]
    return _cut("epoch_us(shown_at)", starts)


def _ends(split: Split) -> list[float]:
    return [share / sum(split.shares) for share in accumulate(split.shares[:2])]


def _cut(value: str, starts: list[str]) -> str:
    return f"""CASE WHEN {value} < {starts[0]} THEN '{columns.TRAIN}'
        WHEN {value} < {starts[1]} THEN '{columns.VALID}' ELSE '{columns.TEST}' END"""
