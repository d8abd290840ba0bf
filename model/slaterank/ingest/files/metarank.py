"""Metarank's event files as raw tables. A field of any event is a column of its table."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from slaterank.config.data import TABLES, Columns, Dialect
from slaterank.database import literal
from slaterank.ingest.files.formats import Part, json_batches
from slaterank.ingest.raw_tables import Tables

TIMES: dict[str, Any] = dict.fromkeys(["time", "user_time", "item_time"], "timestamp")
COLUMNS = Columns(
    user="user", session="session", item="item", slate="ranking", event_type="type", **TIMES
)
KINDS = dict(zip(TABLES, ("ranking", "user", "item", "interaction"), strict=True))
FIELDS = [{"name": "VARCHAR", "value": "VARCHAR"}]
KEYS = dict.fromkeys(["timestamp", "user", "item", "ranking", "type"], "VARCHAR")
SHAPE = KEYS | dict.fromkeys(["event", "id", "session"], "VARCHAR") | {"fields": FIELDS}


def metarank_tables(db: duckdb.DuckDBPyConnection, paths: list[Path], form: Dialect) -> Tables:
    shape = literal(json.dumps(SHAPE | {"items": [{"id": "VARCHAR", "fields": FIELDS}]}))
    for n, path in enumerate(paths):
        write = f"CREATE TABLE metarank_{n} AS"
        for rows in json_batches(db, path, form):
            db.execute(f"{write} SELECT line, unnest(from_json(cells[1], {shape})) FROM {rows}")
            write = f"INSERT INTO metarank_{n}"
    return {table: _parts(db, paths, kind) for table, kind in KINDS.items()}


def _parts(db: duckdb.DuckDBPyConnection, paths: list[Path], kind: str) -> Iterator[Part]:
    for n, path in enumerate(paths):
        relation = f"(FROM metarank_{n} WHERE event = '{kind}')"
        columns = {key: f'"{key}"' for key in (*KEYS, "session")}
        if kind == "ranking":
            columns["ranking"] = "id"
            columns["item"] = "to_json(list_transform(items, lambda shown: shown.id))::VARCHAR"
            offered = f"(SELECT unnest(items) AS shown FROM {relation})"
            columns |= {
                name: f"to_json(list_transform(items, lambda shown: {value}))::VARCHAR"
                for name, value in _fields(db, offered, "shown.fields").items()
                if name not in columns
            }
        fields = _fields(db, relation, "fields")
        yield Part(path, relation, list((fields | columns).items()), "line")


def _fields(db: duckdb.DuckDBPyConnection, relation: str, listed: str) -> dict[str, str]:
    names = db.sql(f"SELECT DISTINCT unnest({listed}).name FROM {relation} ORDER BY 1").fetchall()
    return {
        name: f"list_filter({listed}, lambda field: field.name = {literal(name)})[1].value"
        for (name,) in names
        if name
    }
