"""From the tables `rows`, `events` and `feedback` to the tables `merged` and `history`."""

import duckdb

from slaterank import columns
from slaterank.config import Params
from slaterank.config.duration import seconds
from slaterank.database import identifier
from slaterank.ingest import merging
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.splits import split_of_logged_row
from slaterank.progress import track

PIECE_ROWS = 500_000


def gather_reports(intake: Intake) -> None:
    """Make the table `reports`. The table `erased` says whose to leave out, and up to when."""
    db, params, note = intake.db, intake.params, intake.findings.note
    _adopt_events(db)
    sent = [*params.attributes["context"], *params.attributes["candidate"]]
    kept = [*(key for key in columns.KEYS if key != columns.STAMP), columns.WEIGHT]
    kept += params.score_columns
    kept += [*(identifier(feature.column) for feature in sent), *map(columns.label, params.tasks)]
    db.execute(f"""CREATE VIEW reported AS
        SELECT {", ".join(kept)}, true AS _shows, false AS _sent FROM rows
        UNION ALL BY NAME SELECT *, false AS _shows, false AS _sent FROM events
        UNION ALL BY NAME SELECT *, true AS _sent FROM feedback""")
    erased = "known_at <= (SELECT until FROM erased e WHERE e.user_id = reported.user_id)"
    old = "false"
    if params.data.window:
        [(newest,)] = db.sql("SELECT epoch(max(shown_at)) FROM reported WHERE _shows").fetchall()
        old = f"epoch(shown_at) < {newest - seconds(params.data.window)}"
    [(gone, past)] = db.sql(f"""SELECT count(*) FILTER ({erased}),
        count(*) FILTER ({old}) FROM reported""").fetchall()
    note(gone, "rows were left out, as their user has been forgotten")
    note(past, "rows were left out, as they are older than `data.window`")
    db.execute(f"""CREATE TABLE reports AS FROM reported JOIN (
            SELECT user_id, (sum(count(*)) OVER (ORDER BY user_id) // {PIECE_ROWS})::INT AS _piece
            FROM reported GROUP BY user_id
        ) USING (user_id)
        WHERE NOT coalesce({erased}, false) AND NOT {old} ORDER BY _piece""")


def pieces(db: duckdb.DuckDBPyConnection) -> list[int]:
    """Each `_piece` holds a range of users. Sorted one by one, they are sorted as a whole."""
    found = db.sql("SELECT DISTINCT _piece FROM reports ORDER BY 1").fetchall()
    return [piece for (piece,) in found] or [0]


def merge_reports(intake: Intake) -> None:
    """DuckDB cannot spill the text that the rule aggregates, so it gets a few users at a time."""
    db, params = intake.db, intake.params
    write = "CREATE TABLE {} AS"
    context = [f.column for f in params.attributes["context"] if intake.is_text(f)]
    for piece in track(pieces(db), "Forming slates"):
        db.execute(f"""
            CREATE OR REPLACE TEMP VIEW own AS FROM reports WHERE _piece = {piece};
            CREATE OR REPLACE TEMP TABLE shown AS
            SELECT * REPLACE (if(_logged, {split_of_logged_row(params.split)}, NULL) AS split)
            FROM ({merging.impressions(params, "own", params.score_columns)})""")
        history = merging.history(params, _placed(params), context)
        for table, rows in ("merged", "shown"), ("history", f"({history})"):
            db.execute(f"{write.format(table)} SELECT *, {piece} AS _piece FROM {rows}")
        write = "INSERT INTO {}"


def _placed(params: Params) -> str:
    """The reports, with positions from 0. Held-out rows that lie among training rows are hidden."""
    held_out = f"coalesce(s.split <> '{columns.TRAIN}', false)"
    hidden = "false" if params.split.by == "time" else held_out
    return f"""(
        SELECT r.* REPLACE (if(_shows, if(_sent, r.position, s.position), NULL) AS position),
            {hidden} AS _hidden
        FROM own r LEFT JOIN shown s USING (user_id, slate_id, item_id)
    )"""


def _adopt_events(db: duckdb.DuckDBPyConnection) -> None:
    """An event that names no user is that of whoever the logs show its slate to."""
    db.execute(f"""
        UPDATE feedback SET user_id = owner FROM (
            SELECT slate_id, min(user_id) AS owner FROM rows
            SEMI JOIN (FROM feedback WHERE NOT _shows) USING (slate_id) GROUP BY slate_id
        ) owners
        WHERE NOT _shows AND feedback.user_id = '{columns.ONE_VISIT}' || owners.slate_id
            AND feedback.slate_id = owners.slate_id
    """)


def separate_slates(db: duckdb.DuckDBPyConnection) -> None:
    """Feedback has been acknowledged and cannot be corrected, so a slate of it whose id another
    user also has is not an error: it gets its user's id as a suffix, until it is its own."""
    rename = """
        UPDATE merged SET slate_id = merged.slate_id || '/' || user_id FROM (
            SELECT slate_id, arg_min(user_id, (NOT _logged, user_id)) AS owner FROM merged
            SEMI JOIN (FROM merged WHERE _fed) USING (slate_id) GROUP BY slate_id
        ) owners WHERE owners.slate_id = merged.slate_id AND user_id <> owner
    """
    while db.execute(rename).fetchall()[0][0]:
        pass
