"""A Feast offline store whose point-in-time join is an ASOF join.

It returns every row of the entity frame, in its order. The join runs on keys and row numbers
alone; the features are then taken from one file at a time.
"""

import copy
import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from feast import FeatureView, FileSource, OnDemandFeatureView, RepoConfig
from feast.data_format import DeltaFormat
from feast.data_source import DataSource
from feast.infra.offline_stores.duckdb import DuckDBOfflineStore, DuckDBOfflineStoreConfig
from feast.infra.offline_stores.offline_store import RetrievalJob, RetrievalMetadata
from feast.infra.offline_stores.offline_utils import (
    assert_expected_columns_in_entity_df,
    infer_event_timestamp_from_entity_df,
)
from feast.infra.registry.base_registry import BaseRegistry

from slaterank.columns import STAMP, USER
from slaterank.database import connect, parts, scan
from slaterank.store.feast_views import arrow_schema
from slaterank.store.snapshot import Snapshot
from slaterank.store.views import USER_HISTORY


class AsofOfflineStoreConfig(DuckDBOfflineStoreConfig):
    type: str = "slaterank.store.offline.AsofOfflineStore"


class AsofOfflineStore(DuckDBOfflineStore):
    """Views that are not slaterank's own are left to Feast's DuckDB store."""

    @staticmethod
    def get_historical_features(
        config: RepoConfig,
        feature_views: list[FeatureView],
        feature_refs: list[str],
        entity_df: pd.DataFrame | pa.Table | str,
        registry: BaseRegistry,
        project: str,
        full_feature_names: bool = False,
        filter_by_created_timestamp: bool = False,
    ) -> RetrievalJob:
        views = [copy.copy(view) for view in feature_views]
        for view in views:
            view.batch_source = _located(view.batch_source, config)
        derived = OnDemandFeatureView.get_requested_odfvs(feature_refs, project, registry)
        if not isinstance(entity_df, str) and (derived or not all(map(_is_plain, views))):
            for view, given in zip(views, feature_views, strict=True):
                view.batch_source = _as_glob(given.batch_source, config)
            return DuckDBOfflineStore.get_historical_features(
                config, views, feature_refs, entity_df, registry, project,
                full_feature_names, filter_by_created_timestamp,
            )  # fmt: skip
        return AsofJob(views, feature_refs, entity_df, full_feature_names)

    @staticmethod
    def pull_latest_from_table_or_query(*args: Any, **kwargs: Any) -> RetrievalJob:
        return _pulled(DuckDBOfflineStore.pull_latest_from_table_or_query, *args, **kwargs)

    @staticmethod
    def pull_all_from_table_or_query(*args: Any, **kwargs: Any) -> RetrievalJob:
        return _pulled(DuckDBOfflineStore.pull_all_from_table_or_query, *args, **kwargs)


class AsofJob(RetrievalJob):
    def __init__(
        self,
        views: list[FeatureView],
        refs: list[str],
        entities: pd.DataFrame | pa.Table | str,
        full_names: bool,
    ) -> None:
        """Entities given as SQL have their time in `event_timestamp`, and only `to_sql`."""
        self._views, self._refs, self._full_names = views, refs, full_names
        if isinstance(entities, str):
            self._query = entities
            return
        if isinstance(entities, pd.DataFrame):
            entities = pa.Table.from_pandas(entities, preserve_index=False)
        self._entities = entities
        dtypes = entities.slice(0, 0).to_pandas().dtypes.to_dict()
        self._time = infer_event_timestamp_from_entity_df(dtypes)
        keys = {view.join_keys[0] for view in views}
        assert_expected_columns_in_entity_df(dtypes, keys, self._time)

    @property
    def full_feature_names(self) -> bool:
        return self._full_names

    @property
    def on_demand_feature_views(self) -> list[OnDemandFeatureView]:
        return []

    @property
    def metadata(self) -> RetrievalMetadata:
        keys = [name for name in self._entities.column_names if name != self._time]
        return RetrievalMetadata(features=self._refs, keys=keys)

    def _to_df_internal(self, timeout: int | None = None) -> pd.DataFrame:
        frame: pd.DataFrame = self._to_arrow_internal().to_pandas()
        return frame

    def _to_arrow_internal(self, timeout: int | None = None) -> pa.Table:
        result = self._entities
        with connect() as db:
            db.execute("SET asof_loop_join_threshold = 0")
            for view in self._views:
                names = self._names(view)
                found = _features(db, view, names, self._entities, self._time)
                for name in names:
                    shown = f"{view.name}__{name}" if self._full_names else name
                    result = result.append_column(shown, found[name])
        return result

    def to_sql(self) -> str:
        """The join as a query for DuckDB, which runs it out of core."""
        chosen, joins = ["entities.*"], []
        for view in self._views:
            key = view.join_keys[0]
            chosen += [f"{view.name}.{name}" for name in self._names(view)]
            joins.append(f"""ASOF LEFT JOIN {scan(*_files(view))} AS {view.name}
                ON entities.{key} = {view.name}.{key}
                AND entities.{STAMP} >= {view.name}.{STAMP}""")
        return f"SELECT {', '.join(chosen)} FROM ({self._query}) entities {' '.join(joins)}"

    def _names(self, view: FeatureView) -> list[str]:
        prefix = f"{view.name}:"
        return [ref.removeprefix(prefix) for ref in self._refs if ref.startswith(prefix)]


def _pulled(
    pull: Callable[..., RetrievalJob],
    config: RepoConfig,
    data_source: DataSource,
    join_key_columns: list[str],
    feature_name_columns: list[str],
    *args: Any,
    **kwargs: Any,
) -> RetrievalJob:
    """What Feast's DuckDB store pulls; for users' history, with each row's lists."""
    source = config, _as_glob(data_source, config), join_key_columns
    if data_source.name != USER_HISTORY:
        return pull(*source, feature_name_columns, *args, **kwargs)
    snapshot = _snapshot(_located(data_source, config))
    stored = pq.read_schema(snapshot.parts(USER_HISTORY)[0]).names[2:]
    totals = pull(*source, stored, *args, **kwargs).to_arrow()
    rows = _with_lists(snapshot, totals, totals[STAMP])
    return AsofJob([], [], rows.select([USER, *feature_name_columns, STAMP]), False)


def _files(view: FeatureView) -> list[Path]:
    assert isinstance(view.batch_source, FileSource)
    return parts(Path(view.batch_source.path))


def _features(
    db: DuckDBPyConnection, view: FeatureView, names: list[str], entities: pa.Table, time: str
) -> pa.Table:
    """A user's lists are not stored for each instant, but cut from their events when asked for."""
    stored = pq.read_schema(_files(view)[0]).names
    if view.name != USER_HISTORY or set(names) <= set(stored):
        return _in_force(db, view, names, entities, time)
    totals = _in_force(db, view, stored[1:], entities, time)
    totals = totals.append_column(USER, entities[USER].cast(pa.string()))
    return _with_lists(_snapshot(view.batch_source), totals, entities[time])


def _with_lists(snapshot: Snapshot, totals: pa.Table, moments: pa.ChunkedArray) -> pa.Table:
    times = moments.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()).to_numpy()
    histories = snapshot.histories(totals, times) if len(totals) else ()
    rows = [snapshot.rules.features(history) if history.items else {} for history in histories]
    for field in arrow_schema(snapshot.schema, (USER_HISTORY,)):
        if field.name not in totals.column_names:
            values = pa.array([row.get(field.name) for row in rows], field.type)
            totals = totals.append_column(field, values)
    return totals


def _snapshot(source: Any) -> Snapshot:
    return Snapshot(Path(source.path).parents[2])


def _in_force(
    db: DuckDBPyConnection, view: FeatureView, names: list[str], entities: pa.Table, time: str
) -> pa.Table:
    """For each entity row, the view's last row stamped at or before its time, or nulls."""
    assert view.batch_source
    files = _files(view)
    key, stamp = view.join_keys[0], view.batch_source.timestamp_field
    ids = entities[key].cast(pa.string())
    db.register("wanted", pa.table({"row": np.arange(len(ids)), "id": ids, "time": entities[time]}))
    matches = db.execute(
        f"""
        SELECT wanted.row, stored.file, stored.line
        FROM wanted ASOF JOIN (
            SELECT {key} AS id, {stamp} AS stamp,
                file_index AS file, file_row_number AS line
            FROM {scan(*files)}
            WHERE {key} BETWEEN ? AND ? AND {key} IN (SELECT id FROM wanted)
        ) stored ON stored.id = wanted.id AND wanted.time::TIMESTAMPTZ >= stored.stamp
        """,
        list(pc.min_max(ids).as_py().values()),
    ).fetchnumpy()
    taken = [pq.read_schema(files[0]).empty_table().select(names)]
    places = np.full(len(entities), -1)
    for file in np.unique(matches["file"]):
        here = matches["file"] == file
        lines, repeats = np.unique(matches["line"][here], return_inverse=True)
        places[matches["row"][here]] = sum(map(len, taken)) + repeats
        taken.append(pq.ParquetFile(files[file]).read(names).take(lines))
    return pa.concat_tables(taken).take(pa.array(places, mask=places < 0))


def _is_plain(view: FeatureView) -> bool:
    source, projection = view.batch_source, view.projection
    return (
        isinstance(source, FileSource)
        and bool(parts(Path(source.path)))
        and len(view.join_keys) == 1
        and not (view.ttl or projection.name_alias or projection.join_key_map)
    )


def _located(source: Any, config: RepoConfig) -> Any:
    """The source with its path read from the feature repository, not from the current folder."""
    if not isinstance(source, FileSource):
        return source
    source = copy.deepcopy(source)
    source.file_options.uri = source.get_uri_for_file_path(config.repo_path, source.path)
    return source


def _as_glob(source: Any, config: RepoConfig) -> Any:
    """The same for Feast's DuckDB store, which reads every Parquet path as a glob."""
    located = _located(source, config)
    if isinstance(source, FileSource) and not isinstance(source.file_format, DeltaFormat):
        path = Path(located.path)
        if path.exists():
            pattern = glob.escape(located.path) + "/**/*.parquet" * path.is_dir()
        else:  # a glob of the user's own, or a URL
            repo = glob.escape(str(config.repo_path or "."))
            pattern = source.get_uri_for_file_path(repo, source.path)
        located.file_options.uri = pattern
    return located
