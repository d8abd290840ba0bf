"""Metarank's event files as raw tables. A field of any event is a column of its table."""

from collections.abc import Iterator
from pathlib import Path

import duckdb

from slaterank.config.data import Columns, Format, Table
from slaterank.database import literal
from slaterank.ingest.files.formats import Part, parsing, plain_copy
from slaterank.ingest.raw_tables import Tables

COLUMNS = Columns(
    user="user",
    item="item",
    time="timestamp",
    slate="ranking",
    user_time="timestamp",
    item_time="timestamp",
    event_type="type",
)
KINDS: dict[Table, str] = {
    "impressions": "ranking",
    "events": "interaction",
    "users": "user",
    "items": "item",
}
KEYS = dict.fromkeys(
    ["event", "id", "timestamp", "user", "session", "item", "ranking", "type"], "VARCHAR"
) | {"items": "STRUCT(id VARCHAR)[]", "fields": "STRUCT(name VARCHAR, value VARCHAR)[]"}


def metarank_tables(db: duckdb.DuckDBPyConnection, paths: list[Path], form: Format) -> Tables:
    for n, path in enumerate(paths):
        with plain_copy(db, path, form) as copy, parsing(path, form):
            db.execute(f"""CREATE TABLE metarank_{n} AS SELECT *, row_number() OVER () AS line
                FROM read_json({copy}, columns = {KEYS}, hive_partitioning = false)""")
    return {table: _parts(db, paths, kind) for table, kind in KINDS.items()}


def _parts(db: duckdb.DuckDBPyConnection, paths: list[Path], kind: str) -> Iterator[Part]:
    for n, path in enumerate(paths):
        relation = f"(FROM metarank_{n} WHERE event = '{kind}')"
        columns = {key: f'"{key}"' for key in ("timestamp", "user", "item", "ranking", "type")}
        if kind == "ranking":  # a visitor who is not signed in has a session, or only this ranking
            columns |= {"ranking": "id", "user": 'coalesce("user", session, id)'}
            columns["item"] = "to_json(list_transform(items, lambda shown: shown.id))::VARCHAR"
        names = db.sql(f"SELECT DISTINCT unnest(fields).name FROM {relation} ORDER BY 1").fetchall()
        fields = {
            name: f"list_filter(fields, lambda field: field.name = {literal(name)})[1].value"
            for (name,) in names
            if name
        }
        lists = {"item"} if kind == "ranking" else set()
        yield Part(path, relation, list((fields | columns).items()), "line", lists)
