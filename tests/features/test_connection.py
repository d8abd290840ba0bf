"""Each kind of Redis, for real, on loopback."""

import subprocess
import time
from contextlib import ExitStack, suppress

import pytest
import redis

from slaterank.config import load_params
from slaterank.errors import SlaterankError
from slaterank.features.connection import connect, describe
from slaterank.features.online import OnlineFeatures
from slaterank.features.snapshot import Snapshot
from slaterank.features.source import FeaturesUnavailableError
from slaterank.feedback.live import LiveFeedback
from slaterank.feedback.materialize import materialize

PASSWORD, ENCODED = "p@ss,=/1", "p%40ss%2C%3D%2F1"


def wait_for(condition):
    for _ in range(400):
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("Redis did not come up")


@pytest.fixture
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
        assert sum(map(len, online.changed_items())) == 3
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


def test_a_cluster_of_two(start, round_trip, free_port):
    buses = free_port(), free_port()
    (port, one), (other_port, other) = (
        start("cluster-enabled yes", f"cluster-port {bus}") for bus in buses
    )
    one.execute_command("CLUSTER ADDSLOTSRANGE", 0, 8191)
    other.execute_command("CLUSTER ADDSLOTSRANGE", 8192, 16383)
    one.execute_command("CLUSTER MEET", "127.0.0.1", other_port, buses[1])
    wait_for(lambda: all(node.cluster("info")["cluster_state"] == "ok" for node in (one, other)))
    round_trip(f"redis+cluster://:{ENCODED}@127.0.0.1:{port}")
    assert one.dbsize() > 0
    assert other.dbsize() > 0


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
