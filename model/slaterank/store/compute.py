"""The files behind the views, computed out of core."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import SIDES, Schema
from slaterank.database import connect, scan
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import parts, views
from slaterank.store.logged import write_index
from slaterank.store.parts import user_ranges, write_parts
from slaterank.store.queries import Queries
from slaterank.store.snapshot import Description, Snapshot, fingerprint


def compute_snapshot(project: Project, schema: Schema, **read: Any) -> None:
    """`read` has the fields of the `Description` that `ingest` knows."""
    with connect(project.state) as db:
        if schema.features.engine == "spark":
            from slaterank.store import spark

            spark.compute_views(project, schema)
        else:
            _compute_views(db, project, schema)
        write_index(db, project)
        sizes = _list_sizes(db, project, schema)
    source = fingerprint(project.history, project.profiles("user"), project.profiles("item"))
    Snapshot(project.root).describe(Description(of=schema, sizes=sizes, source=source, **read))


def _compute_views(db: DuckDBPyConnection, project: Project, schema: Schema) -> None:
    """Write each view sorted by key and stamp. Lists do not spill, so users go range by range."""
    queries, items = Queries(schema), scan(project.profiles("item"))
    whole = {
        views.USER_PROFILE: views.profiles(schema, "user", scan(project.profiles("user"))),
        views.ITEM_PROFILE: views.profiles(schema, "item", items),
        views.ITEM_ROW: views.item_rows(items),
        views.ITEM_HISTORY: queries.items(scan(project.history), items),
        views.USER_HISTORY: queries.users(scan(project.history)),
    }
    for view, query in track([*whole.items()], "views"):
        write_parts(views.view_folder(project, view), _cut(db, _sorted(query, view)))
    slates = (
        queries.slates(f"(FROM {scan(project.impressions)} WHERE {users})", items)
        for users in user_ranges(db, project.impressions, schema)
    )
    tables = (db.sql(_sorted(query, views.SLATE)).to_arrow_table() for query in slates)
    write_parts(views.view_folder(project, views.SLATE), tables)


def _list_sizes(db: DuckDBPyConnection, project: Project, schema: Schema) -> dict[str, int]:
    lengths = {
        feature.column: f'SELECT len("{feature.column}") AS n FROM {scan(path)}'
        for side in SIDES
        for path in [project.profiles(side) if side in SIDES[:2] else project.impressions]
        for feature in schema.profile(side)
        if KINDS[feature.kind].stored.endswith("[]")
    }
    usual = "SELECT n FROM ({}) WHERE n > 0 GROUP BY n ORDER BY count(*) DESC, n LIMIT 1"
    return {n: size for n in lengths for (size,) in db.sql(usual.format(lengths[n])).fetchall()}


def _sorted(query: str, view: str) -> str:
    return f"FROM ({query}) ORDER BY {views.key(view)}, {columns.STAMP}"


def _cut(db: DuckDBPyConnection, query: str) -> Iterator[pa.Table]:
    """A table with no rows has one part too."""
    reader = db.sql(query).to_arrow_reader(parts.PART_ROWS)
    tables = (pa.Table.from_batches([batch]) for batch in reader)
    yield next(tables, reader.schema.empty_table())
    yield from tables
