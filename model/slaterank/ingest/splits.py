"""Which impressions train, validate and test, as SQL for the column `split`."""

from itertools import accumulate

import duckdb

from slaterank import columns
from slaterank.config import Params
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


def split_after_feedback(db: duckdb.DuckDBPyConnection, params: Params, relation: str) -> str:
    """By time, feedback takes its turn in the table `slates`. Otherwise its new rows train.

    A flood of feedback with no clicks could leave a split nothing to learn from or to measure.
    The splits then begin where they would without it.
    """
    if params.split.by != "time":
        return f"coalesce(split, '{columns.TRAIN}')"
    split = _by_time(db, params.split, "slates")
    if relation == "logged":
        return split
    needed = [name for n, (name, t) in enumerate(params.tasks.items()) if not (n and t.given)]
    usable = " AND ".join(f"min({n}) < max({n})" for n in map(columns.label, needed))
    found = db.sql(f"SELECT {split} FROM {relation} GROUP BY 1 HAVING {usable}").fetchall()
    if len(found) == len(columns.SPLITS):
        return split
    return _by_time(db, params.split, "(FROM logged WHERE position = 0)")


def _by_time(db: duckdb.DuckDBPyConnection, split: Split, slates: str) -> str:
    [(count,)] = db.sql(f"SELECT count(*) FROM {slates}").fetchall()
    ordered = f"SELECT epoch_us(shown_at) FROM {slates} ORDER BY shown_at"
    places = [min(round(count * end), count - 1) for end in _ends(split)]
    starts = [db.sql(f"{ordered} LIMIT 1 OFFSET {place}").fetchall()[0][0] for place in places]
    return _cut("epoch_us(shown_at)", starts)


def _ends(split: Split) -> list[float]:
    return [share / sum(split.shares) for share in accumulate(split.shares[:2])]


def _cut(value: str, starts: list[str]) -> str:
    return f"""CASE WHEN {value} < {starts[0]} THEN '{columns.TRAIN}'
        WHEN {value} < {starts[1]} THEN '{columns.VALID}' ELSE '{columns.TEST}' END"""
