"""Each kind of Redis, for real, on loopback."""

import os
import select
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis

from slaterank.config import load_params
from slaterank.errors import SlaterankError
from slaterank.features.source import FeaturesUnavailableError
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.materialize import materialize
from slaterank.store.redis.breaker import FAILURES_TO_OPEN
from slaterank.store.redis.connection import connect, describe
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.snapshot import Snapshot

PASSWORD, ENCODED = "p@ss,=/1", "p%40ss%2C%3D%2F1"
USERS = [f"user {number}" for number in range(30)]


def wait_for(condition):
    for _ in range(400):
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("Redis did not come up")


@pytest.fixture(scope="module")
def start(tmp_path_factory, free_port):
    """Starts a server from lines of configuration, and returns its port and a client."""
    with ExitStack() as servers:

        def run(*lines, flags=(), password=PASSWORD):
            port, folder = free_port(), tmp_path_factory.mktemp("server")
            common = ["bind 127.0.0.1", f"port {port}", f'requirepass "{password}"']
            (folder / "redis.conf").write_text("\n".join([*common, *lines]))
            command = ["redis-server", "redis.conf", *flags]
            server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            servers.enter_context(server)
            servers.callback(server.kill)
            client = redis.from_url(f"redis://127.0.0.1:{port}", password=password)
            wait_for(client.ping)
            return port, client

        yield run


@pytest.fixture
def round_trip(logs):
    """Materializes, posts feedback and reads, all through one URL."""

    def run(url):
        rows = logs.slate("1", "u", 0, {"a": 1.0, "b": None}) + logs.slate("2", "v", 0, {"c": None})
        project = logs.project(rows)
        materialize(project, Snapshot(project.root), url)
        with LiveFeedback(project, url) as live:
            live.post(b'{"slates": [{"slate_id": 3, "user_id": "u", "items": [{"item_id": "c"}]}]}')
        online = OnlineFeatures(load_params(project.params_file), url, 1)
        assert online.user("u")["recent_items"] == ["a", "b", "c"]
        assert sum(map(len, online.changed_items())) == 3 + 3  # and their groups
        assert online.status().missing == []
        return load_params(project.params_file)

    return run


def test_a_password_and_a_database(start, round_trip):
    port, client = start()
    schema = round_trip(f"redis://:{ENCODED}@127.0.0.1:{port}/2")
    assert list(client.info("keyspace")) == ["db2"]
    with pytest.raises(FeaturesUnavailableError):
        OnlineFeatures(schema, f"redis://:wrong@127.0.0.1:{port}/2", 1).user("u")


def test_tls_with_a_checked_certificate(start, round_trip, free_port, tmp_path):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    start(
        f"tls-port {port}",
        f"tls-cert-file {certificate}",
        f"tls-key-file {key}",
        "tls-auth-clients no",
    )
    url = f"rediss://:{ENCODED}@127.0.0.1:{port}"
    schema = round_trip(f"{url}?ssl_ca_certs={certificate}")
    with pytest.raises(FeaturesUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        OnlineFeatures(schema, url, 1).user("u")


def test_sentinel_with_one_of_two_down(start, round_trip, free_port):
    master, _ = start()
    lines = f"sentinel monitor main 127.0.0.1 {master} 1", f'sentinel auth-pass main "{PASSWORD}"'
    port, _ = start(*lines, flags=["--sentinel"], password="other")
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{port}"
    round_trip(f"redis+sentinel://:{ENCODED}@{hosts}/main?sentinel_password=other")


@pytest.fixture(scope="module")
def clusters(start, free_port):
    """Two Clusters of two shards, started together: the port and the client of each shard."""
    found = []
    for _ in range(2):
        buses = free_port(), free_port()
        (_, one), (other_port, other) = shards = [
            start("cluster-enabled yes", f"cluster-port {bus}") for bus in buses
        ]
        one.execute_command("CLUSTER ADDSLOTSRANGE", 0, 8191)
        other.execute_command("CLUSTER ADDSLOTSRANGE", 8192, 16383)
        one.execute_command("CLUSTER MEET", "127.0.0.1", other_port, buses[1])
        found.append(shards)
    nodes = [node for shards in found for _, node in shards]
    wait_for(lambda: all(node.cluster("info")["cluster_state"] == "ok" for node in nodes))
    return found


@pytest.fixture
def cluster(clusters):
    """The first of them, empty."""
    for _, shard in clusters[0]:
        shard.flushall()
    return clusters[0]


@pytest.fixture(scope="module")
def crowd(logs):
    return logs.project([r for u in USERS for r in logs.slate(u, u, 0, {f"of {u}": None})])


def on_cluster(project, port, timeout_s=1):
    url = f"redis+cluster://:{ENCODED}@127.0.0.1:{port}"
    materialize(project, Snapshot(project.root), url)
    return url, OnlineFeatures(load_params(project.params_file), url, timeout_s)


def unavailable(online):
    """The users who cannot be read. No other may be wrong."""
    missed = []
    for user in USERS:
        try:
            assert online.user(user)["recent_items"] == [f"of {user}"]
        except FeaturesUnavailableError:
            missed.append(user)
    return missed


@pytest.mark.slow
def test_a_cluster_of_two(cluster, round_trip):
    (port, _), _ = cluster
    round_trip(f"redis+cluster://:{ENCODED}@127.0.0.1:{port}")


@pytest.mark.slow
def test_either_shard_is_noticed_when_emptied_and_is_refilled(cluster, crowd):
    shards = cluster
    url, online = on_cluster(crowd, shards[0][0])
    for _, shard in shards:
        shard.flushall()
        assert 0 < len(unavailable(online)) < len(USERS)
        assert not online.status().whole
        with LiveFeedback(crowd, url) as live:
            assert live.catch_up()
        assert unavailable(online) == []
        assert online.status().whole


@pytest.mark.slow
def test_a_frozen_shard_is_waited_for_a_few_times_and_the_other_goes_on(
    cluster, crowd, monkeypatch
):
    (port, _), (_, other) = cluster
    _, online = on_cluster(crowd, port, 0.3)
    waits = []

    def note(what):
        if threading.current_thread() is threading.main_thread():
            waits.append(what)

    def read_response(*arguments, real=redis.Connection.read_response, **options):
        try:
            return real(*arguments, **options)
        except redis.TimeoutError:
            note("timeout")
            raise

    def sleep(seconds, real=time.sleep):
        note("sleep")
        real(seconds)

    server = other.info()["process_id"]
    os.kill(server, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(redis.Connection, "read_response", read_response)
            patch.setattr(time, "sleep", sleep)
            assert FAILURES_TO_OPEN < len(unavailable(online)) < len(USERS)
    finally:
        os.kill(server, signal.SIGCONT)
    assert waits == ["timeout"] * FAILURES_TO_OPEN
    wait_for(lambda: unavailable(online) == [])


@pytest.mark.slow
def test_a_cluster_that_moves_behind_its_address_is_found_again(
    clusters, cluster, crowd, free_port
):
    old, new, address = clusters[1], cluster, free_port()
    with forwarded(address, old[0][0]):
        url, online = on_cluster(crowd, address)
        live = LiveFeedback(crowd, url)
        assert live.catch_up()
        assert unavailable(online) == []
    for _, shard in old:
        os.kill(shard.info()["process_id"], signal.SIGKILL)
    with forwarded(address, new[0][0]), live:
        wait_for(live.catch_up)
        wait_for(lambda: unavailable(online) == [])


@contextmanager
def forwarded(port, target):
    """A stable address, as a load balancer gives."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", target)) as server:
                peers = {self.request: server, server: self.request}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                    peers[source].sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Server(("127.0.0.1", port), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            relay.shutdown()


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "http://127.0.0.1:1",
        "redis+ring://127.0.0.1:1",
        "redis://:secret@127.0.0.1:port",
        "redis://127.0.0.1:1,127.0.0.1:2",
        "redis://127.0.0.1:1?misspelt=secret",
    ],
)
def test_a_malformed_url_is_explained_and_not_echoed(url):
    with pytest.raises(SlaterankError, match="SLATERANK_REDIS_URL is not understood") as raised:
        connect(url, 1)
    assert "secret" not in str(raised.value)


def test_a_description_has_no_secret():
    assert describe("rediss+sentinel://u:p@a:1,b:2/main?sentinel_password=x") == "a:1,b:2"
    assert describe("redis://a:1?password=x@y") == "a:1"
