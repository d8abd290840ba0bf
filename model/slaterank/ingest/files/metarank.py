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
    session="session",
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
FIELDS = "STRUCT(name VARCHAR, value VARCHAR)[]"
KEYS = dict.fromkeys(
    ["event", "id", "timestamp", "user", "session", "item", "ranking", "type"], "VARCHAR"
) | {"items": f"STRUCT(id VARCHAR, fields {FIELDS})[]", "fields": FIELDS}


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
        if kind == "ranking":
            columns |= {"ranking": "id", "session": "session"}
            columns["item"] = "to_json(list_transform(items, lambda shown: shown.id))::VARCHAR"
            offered = f"(SELECT unnest(items) AS shown FROM {relation})"
            columns |= {
                name: f"to_json(list_transform(items, lambda shown: {value}))::VARCHAR"
                for name, value in _fields(db, offered, "shown.fields").items()
                if name not in columns
            }
        fields = _fields(db, relation, "fields")
        lists = {"item"} if kind == "ranking" else set()
        yield Part(path, relation, list((fields | columns).items()), "line", lists)


def _fields(db: duckdb.DuckDBPyConnection, relation: str, listed: str) -> dict[str, str]:
    names = db.sql(f"SELECT DISTINCT unnest({listed}).name FROM {relation} ORDER BY 1").fetchall()
    return {
        name: f"list_filter({listed}, lambda field: field.name = {literal(name)})[1].value"
        for (name,) in names
        if name
    }
