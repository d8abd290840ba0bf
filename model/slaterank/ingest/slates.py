"""Which of `rows` form a slate, and what must hold of each slate."""

from slaterank import columns
from slaterank.config import Params
from slaterank.config.duration import seconds
from slaterank.config.limits import MAX_SLATE_ITEMS
from slaterank.config.schema import Feature, Side
from slaterank.database import identifier
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.impressions import slate_column

TOLERATED_GROUPS = 2
TOLERATED_SHARE = 0.01
SAMPLE_ROWS = 500_000
CLOSEST_SHARE, LEAST_PAIRS = 0.25, 20
LASTING = 0.2  # the most that an attribute moves between showings, as a share of its spread
LEAP = 0.6  # of a number's ranks: so far that even a few showings tell
PAUSE = "30m"  # ends a slate that has an id
SLATE_ID = "user_id || '@' || epoch_us(shown_at)"


def form_slates(source: Source, params: Params) -> None:
    """A slate with no id of its own is named for its user and the instant when it was shown."""
    if size := params.data.slate_size:
        _cut_by_count(source, size)
    elif slate_column(params) in source.columns:
        return
    elif gap := params.data.slate_gap:
        _cut_by_time(source, seconds(gap))
    else:
        source.db.execute(f"""CREATE OR REPLACE TABLE rows AS
            SELECT * REPLACE ({SLATE_ID} AS slate_id) FROM rows""")


def part_reused_ids(source: Source, params: Params) -> None:
    """A slate id that comes again after a pause is another showing, with an id of its own, unless
    the rows only repeat earlier ones with an outcome. The table `reused` has each new `part`."""
    gap = f"to_seconds({seconds(params.data.slate_gap or PAUSE)})"
    positive = " OR ".join(f"{columns.label(task)} <> 0" for task in params.tasks)
    long = _among(columns.SLATE, f"max(shown_at) > min(shown_at) + {gap}")
    source.db.execute(f"""
        CREATE TABLE reused AS
        SELECT slate_id, shown_at AS since, slate_id || '@' || epoch_us(shown_at) AS part FROM (
            SELECT DISTINCT slate_id, shown_at FROM rows
            WHERE {long if slate_column(params) in source.columns else "false"}
            QUALIFY shown_at = min(shown_at) OVER (PARTITION BY slate_id, item_id)
                OR NOT coalesce({positive}, false)
        ) QUALIFY shown_at > lag(shown_at) OVER (PARTITION BY slate_id ORDER BY shown_at) + {gap}
    """)
    if parts := source.count(table="reused"):
        source.findings.note(parts, "slates have the id of an earlier one, and were kept apart")
        source.db.execute("""UPDATE rows SET slate_id = part FROM (
            SELECT r.rowid AS _id, part FROM rows r ASOF JOIN reused p
            ON r.slate_id = p.slate_id AND shown_at >= since) WHERE rows.rowid = _id""")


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
        f"is one of several values {within}, so it is no attribute, and may give away the label; "
        f"remove it from `features.{side}`, or list it under `features.candidate` if it is known "
        "before ranking"
    )
    value = f"{column}::VARCHAR"
    source.check([Rule("features precede ranking", feature.name, value, unsteady, trouble)], "rows")


def check_lasting(source: Source, side: Side, feature: Feature, stored: str) -> None:
    """The service has an attribute's last value, so that must tell its next one.

    Showings of one user or item that are closest in time are compared with showings at random.
    A price or a counter hardly moves between them. A retrieval score moves nearly as much.
    """
    key, column = f"{side}_id", identifier(feature.column)
    value, distance = f"hash({column})", "({0} <> {1})::INT"
    if stored == "DOUBLE":
        value, distance = f"percent_rank() OVER (ORDER BY {column})", "abs({0} - {1})"
    every = source.count(table="rows") // SAMPLE_ROWS + 1
    [(pairs, near, anywhere)] = source.db.sql(f"""
        WITH showings AS (
            SELECT {key} AS _id, shown_at, {value} AS _value FROM (
                SELECT {key}, min(shown_at) AS shown_at, min({column}) AS {column} FROM rows
                WHERE {column} IS NOT NULL AND hash({key}) % {every} = 0
                    AND NOT starts_with({key}, '{columns.VISITOR}') GROUP BY {key}, slate_id
            )
        ), steps AS (
            SELECT shown_at - lag(shown_at) OVER own AS _gap,
                {distance.format("_value", "lag(_value) OVER own")} AS _near,
                {distance.format("_value", "lag(_value) OVER mixed")} AS _anywhere
            FROM showings WINDOW own AS (PARTITION BY _id ORDER BY shown_at, _value),
                mixed AS (ORDER BY hash(_id, shown_at, _value))
        )
        SELECT count(_near), avg(_near), (SELECT avg(_anywhere) FROM steps) FROM steps
        WHERE _gap <= (SELECT quantile_disc(_gap, {CLOSEST_SHARE}) FROM steps)
    """).fetchall()
    is_leaping = stored == "DOUBLE" and pairs > 1 and near > LEAP
    if is_leaping or (pairs >= LEAST_PAIRS and near > LASTING * anywhere):
        home = "`features.candidate`" + " or `features.context`" * (side == "user")
        problem = (
            f"{source.name}, column `{feature.name}`: it differs from one showing of the same "
            f"{side} to the next, and the service would have only its last value; remove it from "
            f"`features.{side}`, or list it under {home} if it is known before ranking."
        )
        source.findings.refuse("attributes last", feature.name, problem)


def _cut_by_time(source: Source, gap: float) -> None:
    in_turn = "PARTITION BY user_id ORDER BY shown_at"
    _name_slates(
        source,
        f"""SELECT * EXCLUDE (_begins), count(*) FILTER (_begins) OVER ({in_turn}) AS _slate FROM (
            SELECT *, shown_at > lag(shown_at) OVER ({in_turn}) + to_seconds({gap}) AS _begins
            FROM rows)""",
    )


def _cut_by_count(source: Source, size: int) -> None:
    """Rows that share a time are spread by microseconds, so that a user's slates never overlap."""
    _name_slates(
        source,
        f"""WITH numbered AS (
            SELECT *, dense_rank() OVER (PARTITION BY user_id ORDER BY shown_at, item_id) - 1 AS _n
            FROM rows
        ), spread AS (
            SELECT *, make_timestamptz(_n + max(epoch_us(shown_at) - _n) OVER earlier) AS _at
            FROM numbered WINDOW earlier AS (PARTITION BY user_id ORDER BY _n)
        )
        SELECT * EXCLUDE (_n, _at)
            REPLACE (_at AS shown_at, _at AS known_at, (_n % {size})::DOUBLE AS position),
            _n // {size} AS _slate
        FROM spread""",
    )


def _name_slates(source: Source, numbered: str) -> None:
    """Rows of one user and `_slate` form a slate, but an item that is shown again, and not just
    logged twice within a second, goes into another."""
    own = "PARTITION BY user_id, _slate, item_id ORDER BY shown_at"
    start = "min(shown_at) OVER (PARTITION BY user_id, _slate, _turn)"
    source.db.execute(f"""CREATE OR REPLACE TABLE rows AS
        SELECT * EXCLUDE (_slate, _again, _turn)
            REPLACE (user_id || '@' || epoch_us({start}) AS slate_id)
        FROM (
            SELECT *, count(*) FILTER (_again) OVER ({own}) AS _turn FROM (
                SELECT *, shown_at > lag(shown_at) OVER ({own}) + INTERVAL 1 SECOND AS _again
                FROM ({numbered})))""")


def _varies(column: str) -> str:
    return f"min(hash({column})) <> max(hash({column}))"


def _among(keys: str, having: str) -> str:
    return f"({keys}) IN (SELECT ({keys}) FROM rows GROUP BY {keys} HAVING {having})"
