project: slaterank
provider: local
registry: ../.slaterank/registry.db
offline_store:
  type: slaterank.store.offline.AsofOfflineStore
online_store:
  # Redis at $SLATERANK_REDIS_URL, else the one that `slaterank serve` runs for this project.
  type: slaterank.store.redis.feast_store.UrlRedisOnlineStore
entity_key_serialization_version: 3
