"""One project's keys in one Redis, and whether Redis still has all that it was given."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from redis import RedisCluster, ResponseError
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from slaterank.errors import SlaterankError
from slaterank.store.erased import Erasures
from slaterank.store.redis.connection import (
    REDIS_ERRORS,
    URL_VARIABLE,
    connect,
    describe,
    namespace,
)

WRITE_TIMEOUT_S = 5.0
LEASE_S = 5
_FILLING, _FILLED = b"0", b"1"

# Scores follow the server's clock, so that they keep rising when Redis restarts empty.
_ANNOUNCE = """
local now = redis.call('TIME')
local top = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or 0
local score = math.max(now[1] * 1e6 + now[2], tonumber(top))
for place, item in ipairs(ARGV) do redis.call('ZADD', KEYS[1], score + place, item) end
"""
_LEASE = """
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
return redis.call('EXPIRE', KEYS[1], ARGV[2])
"""


class Keyspace:
    """A server that loses its data loses its seal too. In a Cluster, every hash slot has one."""

    def __init__(self, url: str, timeout_s: float = WRITE_TIMEOUT_S) -> None:
        self.url, self._timeout_s = url, timeout_s
        self.project = namespace(url)
        self.item_index = f"{self.project}:changed_items"  # a sorted set, by time of change
        self.state = f"{self.project}:state"  # a hash: whose features these are, and how fresh
        self.progress = f"{self.project}:progress"  # a hash: how far feedback has been applied
        self.types = f"{self.project}:types"  # a hash that format 1 kept of its features
        self.displaced = f"{self.project}:displaced"  # the marks of the rows that were replaced
        self.erased = f"{self.project}:erased"  # a hash: the log's erasures, and at "" their secret
        self.retired = f"{self.project}:retired"  # a set of items
        self._client: Any = None

    @property
    def client(self) -> Any:
        return self._client or self.reconnect()

    def reconnect(self) -> Any:
        """Find the servers anew: a Cluster may have moved behind its URL, or lost that node."""
        known = self._client.get_nodes() if isinstance(self._client, RedisCluster) else []
        self._client = connect(self.url, self._timeout_s, [(n.host, n.port) for n in known])
        return self._client

    def claim(self, name: str) -> None:
        """Projects are told apart by their folders' names, which replicas have in common."""
        self.client.hsetnx(self.state, "owner", name)
        if (owner := self.client.hget(self.state, "owner")) not in (None, name.encode()):
            raise SlaterankError(
                f"Redis at {describe(self.url)} holds the features of the project "
                f"{owner.decode()!r}: keep this one's apart by ending {URL_VARIABLE} with "
                "`?project=NAME`."
            )

    def note_erasures(self, erasures: Erasures) -> None:
        """So that a worker can tell a user who was forgotten from one whom Redis has lost."""
        if erasures.numbers:
            self.client.hset(self.erased, mapping={"": erasures.secret, **erasures.numbers})

    @contextmanager
    def lease(self, wait: bool = True) -> Iterator[bool]:
        """Replicas take turns at refills, counters and profiles. The turn of one that dies runs
        out. Without `wait`, it may be another's: it yields whether it is ours."""
        token, ended = secrets.token_hex(), threading.Event()

        def hold(seconds: int) -> bool:
            return bool(self.client.eval(_LEASE, 1, f"{self.progress}:lease", token, seconds))

        def renew() -> None:
            while not ended.wait(LEASE_S / 5):
                with suppress(*REDIS_ERRORS):
                    hold(LEASE_S)

        while not hold(LEASE_S):
            if not wait:
                yield False
                return
            time.sleep(0.1)
        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield True
        finally:
            ended.set()
            renewing.join()
            with suppress(*REDIS_ERRORS):
                hold(0)

    def refuse_eviction(self) -> None:
        """Redis would drop features unnoticed. One that hides its policy is taken on trust."""
        every_node = {"target_nodes": RedisCluster.PRIMARIES} if self._is_cluster else {}
        try:
            found = self.client.info("memory", **every_node)
        except ResponseError:
            return
        for node in [found] if "used_memory" in found else found.values():
            if (policy := node.get("maxmemory_policy", "")).startswith("allkeys"):
                raise SlaterankError(
                    f"Redis at {describe(self.url)} has the maxmemory-policy {policy}, under which "
                    "it drops features: set it to noeviction or to a volatile one."
                )

    def announce(self, items: Sequence[str]) -> None:
        """Put written items at the end of the index, where the workers will find them."""
        for start in range(0, len(items), 5000):
            self.client.eval(_ANNOUNCE, 1, self.item_index, *items[start : start + 5000])

    def begin_filling(self) -> None:
        self._set_seals(_FILLING, "NX")

    def seal(self) -> None:
        """A server that was emptied again since `begin_filling` stays unsealed."""
        self._set_seals(_FILLED, "XX")
        self.client.hset(self.state, "sealed", 1)

    def is_whole(self) -> bool:
        ranges = self.client.cluster_slots() if self._is_cluster else [(0, 0)]
        return all(self._is_sealed(first, self.client.execute_command) for first, _ in ranges)

    def is_whole_at(self, key: bytes, ask: Callable[..., Any]) -> bool:
        """The same of the one server that holds `key`. `ask` sends a command."""
        return self._is_sealed(key_slot(key) if self._is_cluster else 0, ask)

    def _is_sealed(self, slot: int, ask: Callable[..., Any]) -> bool:
        if ask("GET", self._seal_key(slot)) == _FILLED:
            return True
        materialized, sealed = ask("HMGET", self.state, "materialized_at", "sealed")
        return bool(materialized and not sealed)  # format 1 has no seals

    def _set_seals(self, value: bytes, condition: str) -> None:
        pipeline = self.client.pipeline(transaction=False)
        for slot in range(REDIS_CLUSTER_HASH_SLOTS if self._is_cluster else 1):
            pipeline.execute_command("SET", self._seal_key(slot), value, condition)
        pipeline.execute()

    def _seal_key(self, slot: int) -> str:
        return f"{self.project}:seal" + (f":{{{_slot_tags()[slot]}}}" if self._is_cluster else "")

    @property
    def _is_cluster(self) -> bool:
        return self.url.partition(":")[0].endswith("+cluster")


@cache
def _slot_tags() -> dict[int, int]:
    """For each hash slot, the first number that lands in it."""
    tags: dict[int, int] = {}
    numbers = itertools.count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        tags.setdefault(key_slot(b"%d" % (number := next(numbers))), number)
    return tags
