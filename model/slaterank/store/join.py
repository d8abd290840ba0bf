"""The training set, from Feast's point-in-time join."""

import shutil
from collections.abc import Iterator

import pyarrow as pa
from duckdb import DuckDBPyConnection
from feast import FeatureStore

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Schema
from slaterank.database import connect, identifier, parts, scan
from slaterank.features.counters import COUNTERS, counted_groupings
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import training_set
from slaterank.store.offline import AsofJob
from slaterank.store.parts import user_ranges, write_parts
from slaterank.store.queries import Queries
from slaterank.store.repository import open_store


def join_training_set(project: Project, params: Params) -> None:
    """Write `project.joined_slates`, `joined_impressions` and `joined_history`, in a part for each
    range of users."""
    store = open_store(project, params)
    project.joined_items.parent.mkdir(exist_ok=True)
    shutil.copyfile(project.profiles("item"), project.joined_items)
    with connect(project.state) as db:
        if params.features.engine == "spark":
            from slaterank.store import spark

            spark.join_training_set(project, params)
        else:
            ranges = user_ranges(db, project.impressions, params)
            write_parts(project.joined_slates, _slates(db, store, project, params, ranges))
            write_parts(
                project.joined_impressions, _impressions(db, store, project, params, ranges)
            )
        write_parts(project.joined_history, _histories(db, project))


def _slates(
    db: DuckDBPyConnection, store: FeatureStore, project: Project, schema: Schema, ranges: list[str]
) -> Iterator[pa.Table]:
    logged = ", ".join(map(identifier, training_set.slate_columns(schema)))
    slates = f"SELECT {logged}, shown_at AS {columns.STAMP} FROM {scan(project.impressions)}"
    for users in track(ranges, "user features"):
        entities = db.sql(f"{slates} WHERE position = 0 AND {users}").to_arrow_table()
        joined = store.get_historical_features(entities, training_set.slate_refs(schema))
        yield joined.to_arrow().drop_columns(columns.STAMP)


def _impressions(
    db: DuckDBPyConnection, store: FeatureStore, project: Project, schema: Schema, ranges: list[str]
) -> Iterator[pa.Table]:
    """Each join is made once, out of core, on the rows' numbers."""

    def join(table: str, entities: str, refs: list[str]) -> None:
        job = store.get_historical_features(entities, refs)
        assert isinstance(job, AsofJob)
        db.execute(f"CREATE TABLE {table} AS {job.to_sql()} ORDER BY _row")

    impressions, queries = scan(project.impressions), Queries(schema)
    groupings = counted_groupings(schema)
    wanted = f"""SELECT file_row_number AS _row, item_id, shown_at AS {columns.STAMP}
        FROM {impressions}"""
    join("items", wanted, training_set.item_refs(schema))
    profiles = f"""(SELECT file_row_number + 1 AS {columns.ITEM_ROW}
        {queries.first_values(groupings)} FROM {scan(project.joined_items)})"""
    selected = {"items": f"* EXCLUDE (_row, item_id, {columns.STAMP})"}
    for number, feature in enumerate(groupings):
        keyed = f"""SELECT _row, {queries.group_key(feature)} AS item_id, {columns.STAMP}
            FROM items LEFT JOIN {profiles} USING ({columns.ITEM_ROW})"""
        join(f"group_{number}", keyed, training_set.group_refs())
        names = (f"{name} AS {training_set.of_group(feature, name)}" for name in COUNTERS)
        selected[f"group_{number}"] = ", ".join(names)
    logged, start = ", ".join(map(identifier, training_set.impression_columns(schema))), 0
    for users in track(ranges, "item features"):
        rows = db.sql(f"SELECT {logged} FROM {impressions} WHERE {users}").to_arrow_table()
        for table, wanted in selected.items():
            own = f"_row >= {start} AND _row < {start + len(rows)}"
            found = db.sql(f"SELECT {wanted} FROM {table} WHERE {own}").to_arrow_table()
            for field, values in zip(found.schema, found.columns, strict=True):
                rows = rows.append_column(field, values)
        start += len(rows)
        yield rows


def _histories(db: DuckDBPyConnection, project: Project) -> Iterator[pa.Table]:
    for part in parts(project.joined_slates):
        bounds = db.sql(f"SELECT min(user_id), max(user_id) FROM {scan(part)}").fetchall()[0]
        events = f"""SELECT COLUMNS(lambda name: NOT starts_with(name, 'before__'))
            FROM {scan(project.history)} WHERE user_id BETWEEN ? AND ?"""
        yield db.execute(events, bounds).to_arrow_table()
