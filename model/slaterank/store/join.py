"""The training set, from Feast's point-in-time join."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from feast import FeatureStore

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Schema
from slaterank.database import connect, identifier, parts, scan
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store.parts import item_ranges, user_ranges, write_parts
from slaterank.store.repository import open_store
from slaterank.store.training_set import (
    IMPRESSION_VIEWS,
    SLATE_VIEWS,
    feature_refs,
    impression_columns,
    slate_columns,
)


def join_training_set(project: Project, params: Params) -> None:
    """Write `project.joined_slates` and `project.joined_impressions`, a part per range of users."""
    store = open_store(project, params)
    project.joined_items.parent.mkdir(exist_ok=True)
    shutil.copyfile(project.profiles("item"), project.joined_items)
    if params.features.engine == "spark":
        from slaterank.store import spark

        spark.join_training_set(project, params)
        return
    with connect(project.state) as db:
        ranges = user_ranges(db, project.impressions, params)
        _join_slates(db, store, project, params, ranges)
        _join_impressions(db, store, project, params, ranges)


def _join_slates(
    db: DuckDBPyConnection, store: FeatureStore, project: Project, schema: Schema, ranges: list[str]
) -> None:
    logged = ", ".join(map(identifier, slate_columns(schema)))
    slates = f"SELECT {logged} FROM {scan(project.impressions)} WHERE position = 0"
    refs = feature_refs(schema, SLATE_VIEWS)
    joined = (
        _retrieve(store, refs, db.sql(f"{slates} AND {users}").to_arrow_table())
        for users in track(ranges, "user and slate features")
    )
    write_parts(project.joined_slates, joined)


def _join_impressions(
    db: DuckDBPyConnection, store: FeatureStore, project: Project, schema: Schema, ranges: list[str]
) -> None:
    """Join range by range of items, so that no part reads all of their history, then regroup."""
    impressions, refs = scan(project.impressions), feature_refs(schema, IMPRESSION_VIEWS)
    logged = ", ".join(map(identifier, impression_columns(schema)))
    with tempfile.TemporaryDirectory(dir=project.state) as scratch:
        wanted = f"SELECT file_row_number AS _row, item_id, shown_at FROM {impressions}"
        joined = (
            _retrieve(store, refs, db.sql(f"{wanted} WHERE {items}").to_arrow_table())
            for items in track(item_ranges(db, project.impressions), "item features")
        )
        write_parts(
            Path(scratch), (t.drop_columns([columns.ITEM, columns.SHOWN_AT]) for t in joined)
        )

        def regrouped() -> Iterable[pa.Table]:
            start = 0
            for users in track(ranges, "impressions"):
                rows = db.sql(f"SELECT {logged} FROM {impressions} WHERE {users}").to_arrow_table()
                within = [("_row", ">=", start), ("_row", "<", start + len(rows))]
                found = pq.read_table(parts(Path(scratch)), filters=within, partitioning=None)
                yield _beside(rows, found.sort_by("_row").drop_columns("_row"))
                start += len(rows)

        write_parts(project.joined_impressions, regrouped())


def _retrieve(store: FeatureStore, refs: list[str], rows: pa.Table) -> pa.Table:
    """The rows with the features that were in force when they were shown."""
    entities = rows.append_column(columns.STAMP, rows[columns.SHOWN_AT])
    return store.get_historical_features(entities, refs).to_arrow().drop_columns(columns.STAMP)


def _beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])
