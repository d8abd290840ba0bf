"""Which impressions train, validate and test, as SQL for the column `split`."""

from itertools import accumulate

import duckdb

from slaterank import columns
from slaterank.config import Params
from slaterank.config.data import Split
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import Reading

SPLIT_NAMES = {
    columns.TRAIN: ["train", "training"],
    columns.VALID: ["valid", "validation", "val", "dev"],
    columns.TEST: ["test", "testing"],
}


def split_of_logged_row(split: Split) -> str:
    """MD5, unlike DuckDB's own hash, is the same in every version."""
    if split.by == "column":
        return columns.SPLIT
    if split.by == "time":
        return "NULL::VARCHAR"
    keys = "slate_id" if split.by == "slate" else "slate_id, item_id"
    draw = f"md5_number_lower(concat_ws(chr(31), {split.seed}, {keys})) / {2.0**64}"
    return _cut(draw, [str(share) for share in _ends(split)])


def split_after_feedback(db: duckdb.DuckDBPyConnection, params: Params) -> str:
    """By time, feedback takes its turn in the table `slates`. Otherwise its new rows train.

    A flood of feedback with no clicks could leave a split nothing to learn from or to measure.
    The splits then begin where they would without it.
    """
    if params.split.by != "time":
        return f"coalesce(split, '{columns.TRAIN}')"
    split = _by_time(db, params.split, "slates")
    logged = "(FROM merged WHERE _logged AND position = 0)"
    if not db.sql("FROM merged WHERE _fed LIMIT 1").fetchall():
        return split
    needed = [n for n, task in params.tasks.items() if not task.given and n not in params.delayed]
    usable = " AND ".join(f"min({n}) < max({n})" for n in map(columns.label, needed)) or "true"
    found = db.sql(f"SELECT {split} FROM labelled GROUP BY 1 HAVING {usable}").fetchall()
    return split if len(found) == len(columns.SPLITS) else _by_time(db, params.split, logged)


def split_of_delayed(db: duckdb.DuckDBPyConnection, params: Params, task: str) -> str:
    """The newest rows have no such outcome yet, so by time it is split among those that do."""
    if params.split.by != "time":
        return columns.SPLIT
    newest = f"SELECT max(shown_at) FROM labelled WHERE {columns.label(task)} IS NOT NULL"
    return _by_time(db, params.split, f"(FROM slates WHERE shown_at <= ({newest}))")


def _by_time(db: duckdb.DuckDBPyConnection, split: Split, slates: str) -> str:
    [(count,)] = db.sql(f"SELECT count(*) FROM {slates}").fetchall()
    if not count:
        return f"'{columns.TRAIN}'"
    ordered = f"SELECT epoch_us(shown_at) FROM {slates} ORDER BY shown_at"
    places = [min(round(count * end), count - 1) for end in _ends(split)]
    starts = [db.sql(f"{ordered} LIMIT 1 OFFSET {place}").fetchall()[0][0] for place in places]
    return _cut("epoch_us(shown_at)", starts)


def _ends(split: Split) -> list[float]:
    return [share / sum(split.shares) for share in accumulate(split.shares[:2])]


def _cut(value: str, starts: list[str]) -> str:
    return f"""CASE WHEN {value} < {starts[0]} THEN '{columns.TRAIN}'
        WHEN {value} < {starts[1]} THEN '{columns.VALID}' ELSE '{columns.TEST}' END"""


def read_split(source: Source, name: str) -> Reading:
    raw = source.columns[name]
    cases = (f"WHEN lower({raw}) IN {words} THEN '{split}'" for split, words in SPLIT_NAMES.items())
    value = f"CASE {' '.join(cases)} END"
    trouble = "is not train, valid or test; correct it"
    return Reading(value, [Rule("rows name a split", name, raw, f"{value} IS NULL", trouble)])
