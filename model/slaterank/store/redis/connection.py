"""From one URL to a Redis client: a single server, Sentinel or Cluster, with or without TLS."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

from redis import Redis, RedisCluster, RedisError, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from slaterank.errors import SlaterankError
from slaterank.folder import Project

URL_VARIABLE = "SLATERANK_REDIS_URL"
REDIS_ERRORS = (RedisError, RedisClusterException)

_DEFAULT_PORTS = {"": 6379, "cluster": 6379, "sentinel": 26379}


def url_file(project: Project) -> Path:
    """Where a running service leaves the URL of its Redis, for its owner alone to read."""
    return project.state / "redis_url"


def redis_url(project: Project) -> str | None:
    """The Redis that the environment names, else that of the running service."""
    file = url_file(project)
    return os.environ.get(URL_VARIABLE) or (file.read_text().strip() if file.exists() else None)


def describe(url: str) -> str:
    """The URL's hosts and ports, without its secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]


def namespace(url: str) -> str:
    """The Feast project name in every key. `?project=NAME` lets projects share one Redis."""
    return parse_qs(urlsplit(url).query).get("project", ["slaterank"])[0]


def connect(url: str, timeout_s: float, known: Sequence[tuple[str, int]] = ()) -> Redis:
    """A client that never retries. Only a cluster's client connects before its first command,
    to a node of the URL or to one that is `known`."""
    try:
        return _client(url, timeout_s, known)
    except KeyError, TypeError, ValueError:
        raise SlaterankError(
            f"{URL_VARIABLE} is not understood: write redis://[user:password@]host:port[/db], "
            "redis+sentinel://host:port,host:port/master or redis+cluster://host:port, with "
            "rediss for TLS and with the password percent-encoded."
        ) from None


def _client(url: str, timeout_s: float, known: Sequence[tuple[str, int]]) -> Redis:
    parts = urlsplit(url)
    scheme, _, topology = parts.scheme.partition("+")
    tls = {"redis": False, "rediss": True}[scheme]
    default_port = _DEFAULT_PORTS[topology]
    login, at, hosts = parts.netloc.rpartition("@")
    nodes = [
        (node.hostname or "localhost", node.port or default_port)
        for node in (urlsplit(f"//{host}") for host in hosts.split(","))
    ]
    master, _, database = parts.path[1:].partition("/")
    path = f"/{database}" if topology == "sentinel" else parts.path
    options: dict[str, Any] = {
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "retry": Retry(NoBackoff(), 0),
        "ssl": tls,
        **parse_url(f"redis://{login}{at}{path}?{parts.query}"),
    }
    options.pop("project", None)
    if topology == "cluster":
        seeds = [ClusterNode(*node) for node in (*nodes, *known)]
        return cast(Redis, RedisCluster(startup_nodes=seeds, **options))
    if topology == "sentinel":
        own = {"username": None, "password": options.pop("sentinel_password", None), "db": 0}
        sentinel: Any = Sentinel(nodes, sentinel_kwargs=options | own, **options)
        return cast(Redis, sentinel.master_for(master))
    [(host, port)] = nodes
    return Redis(host, port, **options)
