"""Which of `rows` form a slate, and what must hold of each slate."""

from slaterank import columns
from slaterank.config import Params
from slaterank.config.data import MAX_SLATE_ITEMS
from slaterank.config.schema import Feature, Side
from slaterank.data.impressions import slate_column
from slaterank.data.source import Rule, Source
from slaterank.database import identifier

TOLERATED_GROUPS = 2
TOLERATED_SHARE = 0.01
SLATE_ID = "user_id || '@' || epoch_us(shown_at)"


def form_slates(source: Source, params: Params) -> None:
    """A slate with no id of its own is named for its user and the instant when it was shown."""
    if size := params.data.slate_size:
        _cut(source, size)
    elif slate_column(params) not in source.columns:
        source.db.execute(f"""CREATE OR REPLACE TABLE rows AS
            SELECT * REPLACE ({SLATE_ID} AS slate_id) FROM rows""")


def check_slates(source: Source, params: Params) -> None:
    name = slate_column(params)
    if not name:
        return
    shared = _among(columns.SLATE, _varies(columns.USER))
    crowded = f"""slate_id IN (SELECT slate_id FROM rows
        WHERE {_among(columns.SLATE, f"count(*) > {MAX_SLATE_ITEMS}")}
        GROUP BY slate_id HAVING count(DISTINCT item_id) > {MAX_SLATE_ITEMS})"""
    name = name if name in source.columns else params.data.columns.time
    two_users = "is a slate of more than one user; `data.columns.slate` must name one page view"
    too_long = (
        f"is a slate of more than {MAX_SLATE_ITEMS:,} items, the limit; "
        "check `data.columns.slate`, or set `data.slate_size` if there are no slates"
    )
    rules = [
        Rule("a slate has one user", name, columns.SLATE, shared, two_users),
        Rule("slates are within the limit", name, columns.SLATE, crowded, too_long),
    ]
    source.check(rules, "rows")


def check_steady(source: Source, params: Params, side: Side, feature: Feature) -> None:
    """What was known before ranking cannot differ by impression. What does is often an outcome."""
    keys, within = columns.SLATE, "within a slate"
    if side == "item":
        keys, within = f"{columns.ITEM}, {columns.SHOWN_AT}", "for one item at one instant"
    column = identifier(feature.column)
    unsteady = _among(keys, _varies(column))
    [(rows, groups)] = source.db.sql(
        f"SELECT count(*), count(DISTINCT hash({keys})) FROM rows WHERE {unsteady}"
    ).fetchall()
    rare = groups <= TOLERATED_GROUPS or rows <= TOLERATED_SHARE * source.count(table="rows")
    if params.data.slate_size or rare:
        source.findings.note(rows, f"impressions disagree on `{feature.name}` {within}")
        return
    trouble = (
        f"is one of several values {within}, so the column was not known before ranking "
        f"and may give away the label; remove it from `features.{side}`"
    )
    value = f"{column}::VARCHAR"
    source.check([Rule("features precede ranking", feature.name, value, unsteady, trouble)], "rows")


def _cut(source: Source, size: int) -> None:
    """Rows that share a time are spread by microseconds, so that a user's slates never overlap."""
    source.db.execute(f"""CREATE OR REPLACE TABLE rows AS
        WITH numbered AS (
            SELECT *, dense_rank() OVER (PARTITION BY user_id ORDER BY shown_at, item_id) - 1 AS _n
            FROM rows
        ), spread AS (
            SELECT *, _n + max(epoch_us(shown_at) - _n) OVER earlier AS _us
            FROM numbered WINDOW earlier AS (PARTITION BY user_id ORDER BY _n)
        ), timed AS (
            SELECT * EXCLUDE (_us) REPLACE (
                make_timestamptz(_us) AS shown_at, make_timestamptz(_us) AS known_at)
            FROM spread
        ), starts AS (
            SELECT DISTINCT user_id, _n // {size} AS _slate, {SLATE_ID} AS slate_id
            FROM timed WHERE _n % {size} = 0
        )
        SELECT t.* EXCLUDE (_n) REPLACE (s.slate_id AS slate_id, (_n % {size})::DOUBLE AS position)
        FROM timed t JOIN starts s ON t.user_id = s.user_id AND _n // {size} = _slate""")


def _varies(column: str) -> str:
    return f"min(hash({column})) <> max(hash({column}))"


def _among(keys: str, having: str) -> str:
    return f"({keys}) IN (SELECT ({keys}) FROM rows GROUP BY {keys} HAVING {having})"
