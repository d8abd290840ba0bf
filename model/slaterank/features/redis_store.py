"""Feast's Redis store, configured by one URL, with timeouts and an index of changed items."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from feast import Entity, FeatureView, RepoConfig
from feast.infra.online_stores.helpers import _redis_key
from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig
from feast.infra.supported_async_methods import SupportedAsyncMethods
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from feast.types import FeastType
from google.protobuf.timestamp_pb2 import Timestamp  # type: ignore[import-untyped]
from redis import Redis

from slaterank import columns
from slaterank.errors import SlaterankError
from slaterank.features import views
from slaterank.features.connection import URL_VARIABLE, connect, namespace, redis_url
from slaterank.features.values import serialize
from slaterank.project import Project

WRITE_TIMEOUT_S = 5.0

# Scores follow the server's clock, so that they keep rising when Redis restarts empty.
_ANNOUNCE = """
local now = redis.call('TIME')
local top = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0
local score = math.max(now[1] * 1e6 + now[2], tonumber(top))
for place, item in ipairs(ARGV) do redis.call('ZADD', KEYS[1], score + place, item) end
"""


class Keyspace:
    """One project's keys in one Redis. Feast's functions name those that hold features."""

    def __init__(self, url: str, timeout_s: float = WRITE_TIMEOUT_S) -> None:
        self.url, self._timeout_s = url, timeout_s
        self.project = namespace(url)
        self.item_index = f"{self.project}:changed_items"  # a sorted set, by time of change
        self.state = f"{self.project}:state"  # a hash: whose features these are, and how fresh
        self.types = f"{self.project}:types"  # a hash: the features that were materialized

    @cached_property
    def client(self) -> Any:
        return connect(self.url, self._timeout_s)

    def key(self, join_key: str, entity: str) -> bytes:
        value = Value(string_val=entity)
        return _redis_key(self.project, EntityKey(join_keys=[join_key], entity_values=[value]))

    @staticmethod
    def fields(view: str, features: Sequence[str]) -> list[Any]:
        """The hash fields of some features of a view, then that of the view's stamp."""
        name_fields: Any = RedisOnlineStore()._generate_hset_keys_for_features
        return list(name_fields(None, list(features), view)[1])

    def write(self, view: str, types: Mapping[str, FeastType], rows: pa.Table) -> None:
        """Store rows, one per key. Over a row with a later stamp, only fill in absent features.

        Unlike Feast's own write, one with an equal stamp goes through: a late click changes a
        row and not its stamp.
        """
        join_key = views.key(view)
        ids = rows[join_key].to_pylist()
        keys = [self.key(join_key, entity) for entity in ids]
        fields = self.fields(view, list(types))
        micros = rows[columns.STAMP].cast(pa.int64()).to_pylist()
        values = [serialize(rows[name], dtype) for name, dtype in types.items()]
        values.append([_stamp(each) for each in micros])

        pipeline = self.client.pipeline(transaction=False)
        for key in keys:
            pipeline.execute_command("HGET", key, fields[-1])
        stored_stamps = pipeline.execute()
        pairs = [item for field in fields for item in (field, b"")]
        for key, new, stored, row in zip(
            keys, micros, stored_stamps, zip(*values, strict=True), strict=True
        ):
            if stored and stored != row[-1] and Timestamp.FromString(stored).ToMicroseconds() > new:
                for field, value in zip(fields, row, strict=True):
                    pipeline.execute_command("HSETNX", key, field, value)
            else:
                pairs[1::2] = row
                pipeline.execute_command("HSET", key, *pairs)
        pipeline.execute()
        if join_key == columns.ITEM:
            self.announce(ids)

    def announce(self, items: Sequence[str]) -> None:
        """Put written items at the end of the index, where the workers will find them."""
        self.client.eval(_ANNOUNCE, 1, self.item_index, *items)


class UrlRedisOnlineStoreConfig(RedisOnlineStoreConfig):
    type: Any = "slaterank.features.redis_store.UrlRedisOnlineStore"
    full_scan_for_deletion: bool | None = False  # `feast apply` leaves a live service's data alone


class UrlRedisOnlineStore(RedisOnlineStore):
    """What plain Feast uses. It finds Redis as `slaterank` does, when it first needs it."""

    _keyspace: Keyspace

    @property
    def async_supported(self) -> SupportedAsyncMethods:
        return SupportedAsyncMethods(read=False, write=False)

    def online_write_batch(
        self,
        config: RepoConfig,
        table: FeatureView,
        data: list[tuple[EntityKey, dict[str, Value], datetime, datetime | None]],
        progress: Callable[[int], Any] | None,
    ) -> None:
        if table.name == views.SLATE:
            raise SlaterankError("Slate features are offline only: they are not written to Redis.")
        super().online_write_batch(self._scoped(config), table, data, progress)
        if table.name in views.ITEM_VIEWS:
            self._keyspace.announce([key.entity_values[0].string_val for key, *_ in data])

    def teardown(
        self, config: RepoConfig, tables: Sequence[FeatureView], entities: Sequence[Entity]
    ) -> None:
        super().teardown(self._scoped(config), tables, entities)
        for key in (self._keyspace.item_index, self._keyspace.state, self._keyspace.types):
            self._keyspace.client.delete(key)

    def _generate_redis_keys_for_entities(
        self, config: RepoConfig, entity_keys: list[EntityKey]
    ) -> list[bytes]:
        return super()._generate_redis_keys_for_entities(self._scoped(config), entity_keys)

    def _get_client(self, online_store_config: RedisOnlineStoreConfig) -> Redis:
        client: Redis = self._keyspace.client
        return client

    def _scoped(self, config: RepoConfig) -> RepoConfig:
        """Find Redis, and return the configuration with the project name that its keys carry."""
        if not hasattr(self, "_keyspace"):
            url = redis_url(Project(Path(config.repo_path or ".").resolve().parent))
            if url is None:
                raise SlaterankError(
                    f"No Redis is known: run `slaterank serve` or set {URL_VARIABLE}."
                )
            self._keyspace = Keyspace(url)
        return config.model_copy(update={"project": self._keyspace.project})


def _stamp(micros: int) -> bytes:
    seconds, rest = divmod(micros, 1_000_000)
    return bytes(Timestamp(seconds=seconds, nanos=rest * 1000).SerializeToString())
