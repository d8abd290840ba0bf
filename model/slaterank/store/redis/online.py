"""What a `Ranker` reads from Redis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.features.source import FeaturesUnavailableError, Row
from slaterank.store import feast_views, views
from slaterank.store.erased import keyed_hash
from slaterank.store.redis.breaker import Breaker
from slaterank.store.redis.connection import REDIS_ERRORS, describe
from slaterank.store.redis.feast_store import entity_key
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import Stored, ViewRows, marks
from slaterank.store.redis.values import field_name

ITEM_BATCH = 250  # small, since the thread that reads items shares a process with requests
_BACKGROUND_TIMEOUT_S = 2.0


class FeatureStatus(NamedTuple):
    """Times are in seconds since the epoch, and None in a Redis that was never filled."""

    materialized_at: float | None
    updated_at: float | None  # the last write, by materialization or by feedback
    missing: list[str]  # the features that Redis does not hold as the schema has them
    whole: bool  # whether it has lost nothing, and is not being refilled


class OnlineFeatures:
    """A `FeatureSource` on Feast's online store. It needs no registry and no project folder."""

    def __init__(
        self, schema: Schema, redis_url: str, timeout_s: float, crosses: bool = True
    ) -> None:
        """A model with no `crosses` can do with the features of format 1."""
        self._schema, self._marks, self._crosses = schema, marks(schema), crosses
        self._requests = Keyspace(redis_url, timeout_s)
        self._ask = Breaker(self._requests).ask
        self._background = Keyspace(redis_url, max(timeout_s, _BACKGROUND_TIMEOUT_S))
        self._user = _Layout(schema, views.USER_VIEWS)
        self._item = _Layout(schema, views.ITEM_VIEWS)
        self._seen = 0.0
        self._retired: set[str] = set()  # at any time; such an item may have no row

    def user(self, user_id: str) -> Row | None:
        """Both of the user's views, in one round trip. One that is absent may have been lost."""
        key = entity_key(self._requests, columns.USER, user_id)
        try:
            found = self._user.read(key, self._ask("HMGET", key, *self._user.fields), self._ask)
            if None in found and not self._requests.is_whole_at(key, self._ask):
                raise self._unavailable("it has lost features, and is not refilled yet")
        except REDIS_ERRORS as error:
            raise self._unavailable(error) from error
        return self._user.row(found) if any(found) else None

    def has_lost(self, user_id: str) -> bool:
        erased = self._requests.erased
        try:
            secret = self._ask("HGET", erased, "")
            return not (secret and self._ask("HGET", erased, keyed_hash(secret.decode(), user_id)))
        except REDIS_ERRORS as error:
            raise self._unavailable(error) from error

    def changed_items(self) -> Iterator[pa.Table]:
        """A Redis that is being refilled has items by halves, so it gives none."""
        redis, schema = self._background, feast_views.catalogue_schema(self._schema)
        with self._reaching_redis():
            while changes := redis.client.zrangebyscore(
                redis.item_index, f"({self._seen:.0f}", "+inf", 0, ITEM_BATCH, withscores=True
            ):
                ids = [item.decode() for item, _ in changes]
                keys = [entity_key(redis, columns.ITEM, item) for item in ids]
                pipeline = redis.client.pipeline(transaction=False)
                for key in keys:
                    pipeline.execute_command("HMGET", key, *self._item.fields)
                *stored, retired = pipeline.smismember(redis.retired, ids).execute()
                found = [
                    self._item.read(key, own, redis.client.execute_command)
                    for key, own in zip(keys, stored, strict=True)
                ]
                if not redis.is_whole():
                    return
                rows = [
                    {columns.ITEM: item, columns.RETIRED: bool(is_retired), **self._item.row(each)}
                    for item, is_retired, each in zip(ids, retired, found, strict=True)
                    if is_retired or any(each) or item in self._retired
                ]
                self._retired.update(compress(ids, retired))
                yield pa.Table.from_pylist(rows, schema)
                self._seen = changes[-1][1]

    def status(self) -> FeatureStatus:
        redis = self._background
        with self._reaching_redis():
            *times, latest = redis.client.hmget(
                redis.state, ["materialized_at", "updated_at", "marks"]
            )
            readable = latest and latest + (redis.client.get(redis.displaced) or b"")
            held, whole = redis.client.hgetall(redis.types), redis.is_whole()
        materialized_at, updated_at = (float(time) if time else None for time in times)
        if readable:
            missing = [ref for ref, mark in self._marks.items() if mark not in readable]
        else:  # format 1 noted only types
            wanted = _stored_types(self._schema).items()
            missing = [ref for ref, kind in wanted if held.get(ref.encode()) != kind.encode()]
            missing = [ref for ref in missing if self._crosses or "__" not in ref]
        return FeatureStatus(materialized_at, updated_at, missing, whole)

    @contextmanager
    def _reaching_redis(self) -> Iterator[None]:
        try:
            yield
        except REDIS_ERRORS as error:
            with suppress(*REDIS_ERRORS):
                self._background.reconnect()
            raise self._unavailable(error) from error

    def _unavailable(self, error: object) -> FeaturesUnavailableError:
        return FeaturesUnavailableError(f"Redis at {describe(self._requests.url)}: {error}")


def _stored_types(schema: Schema) -> dict[str, str]:
    """How each online feature is stored, by its Feast reference."""
    types = feast_views.view_types(schema)
    return {
        f"{view}:{name}": field_name(dtype)
        for view in views.ONLINE_VIEWS
        for name, dtype in types[view].items()
    }


class _Layout:
    """The views of one entity, which share a hash."""

    def __init__(self, schema: Schema, names: tuple[str, ...]) -> None:
        self._views = [ViewRows(schema, view) for view in names]
        self.fields = [field for view in self._views for field in view.fields]
        self._unknown = dict.fromkeys(name for view in self._views for name in view.types)

    def read(self, key: bytes, stored: Stored, ask: Callable[..., Any]) -> list[Row | None]:
        profile, history = self._views
        cut = len(profile.fields)
        return [profile.read(key, stored[:cut], ask), history.read(key, stored[cut:], ask)]

    def row(self, found: list[Row | None]) -> Row:
        profile, history = found
        return {**self._unknown, **(profile or {}), **(history or {})}
