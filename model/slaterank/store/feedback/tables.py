"""The feedback log as the tables that `ingest` reads."""

import msgspec
import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import Schema, Side
from slaterank.database import identifier, literal
from slaterank.features.kinds import KINDS
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.reports import changed


def load_feedback(db: DuckDBPyConnection, log: FeedbackLog, schema: Schema, after: int = 0) -> int:
    """Make the table `feedback`, with a row for each item of a report. Return the last number."""

    def types(side: Side) -> dict[str, str]:
        return {"_": "INT", **{f.column: KINDS[f.kind].stored for f in schema.attributes[side]}}

    row = {"item_id": "VARCHAR", "position": "DOUBLE", "weight": "DOUBLE"}
    nested = {"candidate": types("candidate"), "outcomes": dict.fromkeys(schema.tasks, "DOUBLE")}
    shape = {"slate_id": "VARCHAR", "user_id": "VARCHAR", "shows": "BOOL", "posted": "BOOL"}
    more = {"time": "BIGINT", "context": types("context"), "rows": [row | nested]}
    cells = [
        *(f"report.context.{identifier(f.column)}" for f in schema.attributes["context"]),
        *(f"own.candidate.{identifier(f.column)}" for f in schema.attributes["candidate"]),
        *(f"own.outcomes.{identifier(task)} AS {columns.label(task)}" for task in schema.tasks),
    ]
    form = literal(msgspec.json.encode(shape | more).decode())
    known = "if(report.posted = false, report.time, greatest(report.time, number))"
    unfolded = f"""
        SELECT report.slate_id, report.user_id, own.item_id, own.position,
            make_timestamptz(coalesce(report.time, number)) AS shown_at,
            make_timestamptz({known}) AS known_at, coalesce(report.shows, true) AS _shows,
            own.weight AS {columns.WEIGHT}, {", ".join(cells)}
        FROM (
            SELECT number, struct_update(report, rows := NULL) AS report, unnest(report.rows) AS own
            FROM (SELECT number, from_json(body, {form}) AS report FROM page)
        )"""
    kinds, through = pa.schema({"number": pa.int64(), "body": pa.string()}), log.last_number()
    db.register("page", kinds.empty_table())
    db.execute(f"CREATE TABLE feedback AS {unfolded}")
    for page in log.pages(through, after):
        db.register("page", pa.table(list(map(list, zip(*page, strict=True))), schema=kinds))
        db.execute(f"INSERT INTO feedback {unfolded}")
    return through


def load_erased(db: DuckDBPyConnection, log: FeedbackLog, tables: list[str]) -> None:
    """Make the table `erased`: those users of `tables` who have been forgotten, and when."""
    secret, hashes = log.erasures()
    db.execute("CREATE TABLE erased (user_id VARCHAR, until TIMESTAMPTZ)")
    if hashes:
        db.register("hashes", pa.table({"hash": list(hashes), "number": list(hashes.values())}))
        users = " UNION ".join(f"SELECT user_id FROM {table}" for table in tables)
        db.execute(f"""INSERT INTO erased SELECT user_id, make_timestamptz(number)
            FROM ({users}) JOIN hashes ON hash = sha256({literal(secret)} || user_id)""")


def load_changes(db: DuckDBPyConnection, log: FeedbackLog, through: int) -> None:
    """Make the table `posted`: the changes of users' and items' attributes, each as JSON."""
    db.execute("CREATE TABLE posted (side VARCHAR, id VARCHAR, since TIMESTAMPTZ, attributes JSON)")
    for subject in "~user", "~item":
        for page in filter(None, log.changes(subject, 0, through)):
            rows = [(changed(r), n, msgspec.json.encode(r.attributes).decode()) for n, r in page]
            db.register("page", pa.table(list(map(list, zip(*rows, strict=True))), [*"abc"]))
            db.execute(
                f"INSERT INTO posted SELECT '{subject[1:]}', a, make_timestamptz(b), c FROM page"
            )
