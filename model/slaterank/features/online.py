"""What a `Ranker` reads from Redis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features import feast_views, views
from slaterank.features.connection import REDIS_ERRORS, describe
from slaterank.features.redis_store import Keyspace
from slaterank.features.source import FeaturesUnavailableError, Row
from slaterank.features.values import field_name, reader

ITEM_BATCH = 250  # small, since the thread that reads items shares a process with requests
_BACKGROUND_TIMEOUT_S = 2.0


class FeatureStatus(NamedTuple):
    """Times are in seconds since the epoch, and None in a Redis that was never filled."""

    materialized_at: float | None
    updated_at: float | None  # the last write, by materialization or by feedback
    missing: list[str]  # the features that Redis does not hold in the schema's type


class OnlineFeatures:
    """A `FeatureSource` on Feast's online store. It needs no registry and no project folder."""

    def __init__(self, schema: Schema, redis_url: str, timeout_s: float) -> None:
        self._schema = schema
        self._requests = Keyspace(redis_url, timeout_s)
        self._background = Keyspace(redis_url, max(timeout_s, _BACKGROUND_TIMEOUT_S))
        self._user = _Layout(schema, views.USER_VIEWS)
        self._item = _Layout(schema, views.ITEM_VIEWS)
        self._seen = 0.0

    def user(self, user_id: str) -> Row | None:
        """Both of the user's views, in one round trip."""
        key = self._requests.key(columns.USER, user_id)
        try:
            stored = self._requests.client.execute_command("HMGET", key, *self._user.fields)
        except REDIS_ERRORS as error:
            raise self._unavailable(error) from error
        return self._user.row(stored) if any(each is not None for each in stored) else None

    def changed_items(self) -> Iterator[pa.Table]:
        redis, schema = self._background, feast_views.arrow_schema(self._schema, views.ITEM_VIEWS)
        with self._reaching_redis():
            while changes := redis.client.zrangebyscore(
                redis.item_index, f"({self._seen:.0f}", "+inf", 0, ITEM_BATCH, withscores=True
            ):
                ids = [item.decode() for item, _ in changes]
                pipeline = redis.client.pipeline(transaction=False)
                for item in ids:
                    pipeline.execute_command(
                        "HMGET", redis.key(columns.ITEM, item), *self._item.fields
                    )
                rows = [
                    {columns.ITEM: item, **self._item.row(stored)}
                    for item, stored in zip(ids, pipeline.execute(), strict=True)
                ]
                yield pa.Table.from_pylist(rows, schema)
                self._seen = changes[-1][1]

    def status(self) -> FeatureStatus:
        redis = self._background
        with self._reaching_redis():
            times = redis.client.hmget(redis.state, ["materialized_at", "updated_at"])
            held = redis.client.hgetall(redis.types)
        materialized_at, updated_at = (float(time) if time else None for time in times)
        wanted = stored_types(self._schema).items()
        missing = [ref for ref, kind in wanted if held.get(ref.encode()) != kind.encode()]
        return FeatureStatus(materialized_at, updated_at, missing)

    @contextmanager
    def _reaching_redis(self) -> Iterator[None]:
        try:
            yield
        except REDIS_ERRORS as error:
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception) -> FeaturesUnavailableError:
        return FeaturesUnavailableError(f"Redis at {describe(self._requests.url)}: {error}")


def stored_types(schema: Schema) -> dict[str, str]:
    """How each online feature is stored, by its Feast reference."""
    types = feast_views.view_types(schema)
    return {
        f"{view}:{name}": field_name(dtype)
        for view in views.ONLINE_VIEWS
        for name, dtype in types[view].items()
    }


class _Layout:
    """The hash fields of the views of one entity, and how to read each."""

    def __init__(self, schema: Schema, names: tuple[str, ...]) -> None:
        types = feast_views.view_types(schema)
        self.fields = [f for view in names for f in Keyspace.fields(view, list(types[view]))[:-1]]
        self._readers = [(name, reader(t)) for view in names for name, t in types[view].items()]

    def row(self, stored: list[bytes | None]) -> dict[str, Any]:
        return {name: read(raw) for (name, read), raw in zip(self._readers, stored, strict=True)}
