"""Feast's Redis store, configured by one URL, with timeouts and an index of changed items.

All of Feast's private names for Redis are here. Tests hold our rows against plain Feast's.
"""

import re
import struct
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from feast import Entity, FeatureView, RepoConfig
from feast.infra.key_encoding_utils import deserialize_entity_key, serialize_entity_key
from feast.infra.online_stores.helpers import _redis_key
from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig
from feast.infra.supported_async_methods import SupportedAsyncMethods
from feast.protos.feast.types.EntityKey_pb2 import EntityKey
from feast.protos.feast.types.Value_pb2 import Value
from redis import Redis

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.store import views
from slaterank.store.redis.connection import URL_VARIABLE, redis_url
from slaterank.store.redis.keyspace import Keyspace

_OWN_KEYS = rb":(state|types|displaced|changed_items|seal(:\{\d+\})?|progress(:\w+)?)"


def entity_key(redis: Keyspace, join_key: str, entity: str) -> bytes:
    return _entity_key(redis.project, join_key, entity)


@lru_cache(4096)  # an update reads a row, and then writes it
def _entity_key(project: str, join_key: str, entity: str) -> bytes:
    key = EntityKey(join_keys=[join_key], entity_values=[Value(string_val=entity)])
    return _redis_key(project, key)


def hash_fields(view: str, features: list[str]) -> list[Any]:
    """The hash fields of some features of a view, then that of the view's stamp."""
    name_fields: Any = RedisOnlineStore()._generate_hset_keys_for_features
    return list(name_fields(None, features, view)[1])


class UrlRedisOnlineStoreConfig(RedisOnlineStoreConfig):
    type: Any = "slaterank.store.redis.feast_store.UrlRedisOnlineStore"
    full_scan_for_deletion: Literal[False] = (
        False  # `feast apply` leaves a live service's data alone
    )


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
        """Feast's own would erase every project whose name ends like this one's."""
        self._scoped(config)
        redis = self._keyspace
        redis.claim(_project(config).root.name)
        name = redis.project.encode()
        pipeline = redis.client.pipeline(transaction=False)
        for key in redis.client.scan_iter(count=1000):
            entity = re.sub(rb"^displaced:\w+:", b"", key)
            if re.fullmatch(re.escape(name) + _OWN_KEYS, key) or _is_row_of(name, entity):
                pipeline.delete(key)
        pipeline.execute()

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
            url = redis_url(_project(config))
            if url is None:
                raise SlaterankError(
                    f"No Redis is known: run `slaterank serve` or set {URL_VARIABLE}."
                )
            self._keyspace = Keyspace(url)
        return config.model_copy(update={"project": self._keyspace.project})


def _project(config: RepoConfig) -> Project:
    return Project(Path(config.repo_path or ".").resolve().parent)


def _is_row_of(project: bytes, key: bytes) -> bool:
    """Whether the key is exactly some entity's, followed by the project's name."""
    if not (key.endswith(project) and key[1:4] == b"\0\0\0"):  # it starts with a small count
        return False
    entity = key.removesuffix(project)
    try:
        return serialize_entity_key(deserialize_entity_key(entity)) == entity
    except ValueError, struct.error:
        return False
