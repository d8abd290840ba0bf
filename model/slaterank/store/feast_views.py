"""The Feast entities, views and services of a schema."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from feast import Entity, FeatureService, FeatureView, Field, FileSource, ValueType
from feast.data_source import DataSource
from feast.types import (
    Array,
    Bool,
    Bytes,
    FeastType,
    Float32,
    Float64,
    Int64,
    String,
    from_feast_to_pyarrow_type,
)

from slaterank import columns
from slaterank.config.schema import Schema, Side
from slaterank.features.counters import FADING, sum_columns
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.store.views import (
    ITEM_HISTORY,
    ITEM_PROFILE,
    ITEM_ROW,
    ITEM_VIEWS,
    ONLINE_VIEWS,
    SLATE,
    USER_HISTORY,
    USER_PROFILE,
    key,
    listed,
    view_folder,
)

Definition = Entity | FeatureView | FeatureService

_TYPES: dict[str, FeastType] = {
    "VARCHAR": String,
    "VARCHAR[]": Array(String),
    "DOUBLE": Float64,
    "FLOAT[]": Array(Float32),
}


def view_types(schema: Schema) -> dict[str, dict[str, FeastType]]:
    """The features of each view."""
    return {
        USER_PROFILE: _profile(schema, "user"),
        USER_HISTORY: _history(schema, "user"),
        ITEM_PROFILE: _profile(schema, "item"),
        ITEM_HISTORY: _history(schema, "item"),
        ITEM_ROW: {columns.ITEM_ROW: Int64},
        SLATE: dict.fromkeys((columns.SLATE_ITEMS, columns.SLATE_CATEGORIES), Array(String)),
    }


def arrow_schema(schema: Schema, names: tuple[str, ...]) -> pa.Schema:
    """The key that some views share, and their features."""
    types = view_types(schema)
    features = [
        (name, pa.binary() if dtype == Bytes else from_feast_to_pyarrow_type(dtype))
        for view in names
        for name, dtype in types[view].items()
    ]
    return pa.schema([(key(names[0]), pa.string()), *features])


def catalogue_schema(schema: Schema) -> pa.Schema:
    """Of the items that a `FeatureSource` gives."""
    return arrow_schema(schema, ITEM_VIEWS).append(pa.field(columns.RETIRED, pa.bool_()))


def file_source(view: str) -> DataSource:
    """The view's files, by their path from `feature_repo/`."""
    path = view_folder(Project(Path("..")), view)
    return FileSource(name=view, path=str(path), timestamp_field=columns.STAMP)


def definitions(
    schema: Schema, source: Callable[[str], DataSource] = file_source
) -> dict[str, Definition]:
    """Everything to register, by name. No view has a ttl: Feast would apply it offline only."""
    entities = {
        name: Entity(name=name, join_keys=[name], value_type=ValueType.STRING)
        for name in (columns.USER, columns.ITEM, columns.SLATE)
    }
    views = {
        view: FeatureView(
            name=view,
            entities=[entities[key(view)]],
            schema=[Field(name=name, dtype=dtype) for name, dtype in types.items()],
            source=source(view),
            online=view in ONLINE_VIEWS,
        )
        for view, types in view_types(schema).items()
    }
    served = {"training": (*ONLINE_VIEWS, SLATE), "serving": ONLINE_VIEWS}
    services = {
        name: FeatureService(name=name, features=[views[view] for view in members])
        for name, members in served.items()
    }
    return {**entities, **views, **services}


def _profile(schema: Schema, side: Side) -> dict[str, FeastType]:
    declared = {f.column: _TYPES[KINDS[f.kind].stored] for f in schema.profile(side)}
    return declared or {listed(side): Bool}


def _history(schema: Schema, side: Side) -> dict[str, FeastType]:
    types: dict[str, FeastType] = {columns.RECENT_ITEMS: Array(String)}
    for task in schema.tasks:
        types |= {columns.rate(side, task): Float32, columns.recent(task): Array(Float32)}
    types = {name: types.get(name, Int64) for name in schema.history_columns(side)}
    if side == "user":
        return types | {columns.EVENTS: Bytes}
    sums = [
        name for name in (*sum_columns(list(schema.tasks)), columns.COUNTED_AT) if name not in types
    ]
    return types | dict.fromkeys(sums, Float64) | dict.fromkeys(FADING, Float32)
