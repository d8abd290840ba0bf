"""Reads for a request, which waits on Redis for one timeout at most."""

import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from redis import ConnectionError as NoConnectionError
from redis import RedisCluster
from redis.exceptions import AskError

from slaterank.store.redis.connection import REDIS_ERRORS
from slaterank.store.redis.keyspace import Keyspace

FAILURES_TO_OPEN = 3
PAUSE_SECONDS = 0.25


class Breaker:
    """A circuit breaker for each server. Finding servers and trying them again takes several
    timeouts, so a thread does that, and no request."""

    def __init__(self, redis: Keyspace) -> None:
        self._redis, self._client = redis, None
        self._failures: Counter[str] = Counter()  # in a row, by server
        self._keys: dict[str, bytes] = {}  # one that each of those servers holds
        self._mending = threading.Lock()
        with suppress(*REDIS_ERRORS):
            self._client = redis.client

    def ask(self, command: str, key: str | bytes, *arguments: object) -> Any:
        key, server = key.encode() if isinstance(key, str) else key, ""
        try:
            server, connection = self._route(key)
            if self._failures[server] >= FAILURES_TO_OPEN:
                raise NoConnectionError("it has stopped answering")
            try:
                answer = connection.execute_command(command, key, *arguments)
            except AskError:  # the slot has moved, and the Cluster's client follows it
                answer = self._redis.client.execute_command(command, key, *arguments)
        except REDIS_ERRORS:
            self._failures[server] += 1
            self._keys[server] = key
            if self._mending.acquire(blocking=False):
                threading.Thread(target=self._mend, daemon=True).start()
            raise
        self._failures[server] = 0
        return answer

    def _route(self, key: bytes) -> tuple[str, Any]:
        """Past the Cluster's own client, which sleeps and asks every node when one fails."""
        if self._client is None:
            raise NoConnectionError("none of its nodes answers")
        if not isinstance(self._client, RedisCluster):
            return "", self._client
        node = self._client.get_node_from_key(key)
        return node.name, node.redis_connection

    def _mend(self) -> None:
        try:
            with suppress(*REDIS_ERRORS):
                self._client = self._redis.reconnect()
            for server, key in list(self._keys.items()):
                with suppress(*REDIS_ERRORS):
                    self._route(key)[1].exists(key)
                    self._failures[server] = 0
                    del self._keys[server]
            time.sleep(PAUSE_SECONDS)
        finally:
            self._mending.release()
