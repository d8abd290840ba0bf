"""Requests through real TorchServe and Redis."""

import json
import re
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pandas as pd
import psutil
import pyarrow as pa
import pytest

from slaterank import Ranker, SlaterankError
from slaterank.config import load_params
from slaterank.serving.health import read_metrics
from slaterank.serving.torchserve.metrics import LATENCY_BOUNDS
from slaterank.store.redis.connection import url_file
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import Cursor, ViewRows

pytestmark = pytest.mark.slow


def by_item(items, task):
    return {item["item_id"]: item["predictions"][task] for item in items}


def test_served_predictions_are_the_offline_ones(service, built_project):
    """The offline side reads Parquet files, and the served side reads Redis."""
    offline = Ranker.load(built_project.root)
    logged = pd.read_parquet(built_project.impressions)
    for _, slate in logged[logged.slate_id.isin(logged.slate_id.unique()[::97])].groupby(
        "slate_id"
    ):
        first, expected = slate.iloc[0], offline.score(slate).set_index("item_id")
        context = {"device": first.device, "daypart": first.daypart}
        asked = {"user_id": first.user_id, "item_ids": list(slate.item_id), "context": context}
        answer = service.rank(**asked, top_k=50)
        assert not answer["degraded"]
        for task in offline.model.tasks:
            wanted = expected[f"{task}_pred"].to_dict()
            assert by_item(answer["items"], task) == pytest.approx(wanted, rel=1e-5, abs=1e-5)


def test_a_bad_request_leaves_its_batch_unharmed(service):
    """The worker is held while the requests queue, so that it takes them together."""
    good = service.request
    bodies = [good, b"{", good, good | {"top_k": -1}, good | {"item_ids": ["a"] * 10_001}, good]
    expected = service.rank()["items"]
    worker = psutil.Process(service.torchserve.live().workers[0].pid)
    with ThreadPoolExecutor(len(bodies) + 1) as pool:
        worker.suspend()
        try:
            pending = [pool.submit(service.post, body) for body in [good, *bodies]]
            service.wait_until(lambda: service.torchserve.live().has_queue)
        finally:
            worker.resume()
    responses = [each.result() for each in pending[1:]]
    assert [response.status for response in responses] == [200, 400, 200, 400, 413, 200]
    assert [r.json()["items"] for r in responses if r.status == 200] == [expected] * 3
    assert "top_k" in responses[3].json()["error"]
    assert {response.headers["content-type"] for response in responses} == {"application/json"}


@pytest.mark.parametrize("model", ["slaterank", "slaterank_feedback"])
def test_a_form_is_told_to_send_json(service, model):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = service.post(service.request, model, **form)
    assert response.status == 400
    assert "Content-Type: application/json" in response.json()["error"]


def test_rank_prints_the_answer(service):
    user = service.request["user_id"]
    answer = json.loads(service.output("rank", user, "007", "é b", "--context", '{"device": "tv"}'))
    assert [item["item_id"] for item in answer["items"]] == ["007", "é b"]
    assert len(json.loads(service.output("rank", user, "--slate-size", "4"))["items"]) == 4
    assert "top_k" in service.refusal("rank", user, "--top-k", "-1")
    assert "`time`" in service.refusal("rank", "", "--session", "s9", "--time", "soon")


def test_a_rotated_token_replaces_the_old_one(service):
    assert service.output("token").strip() == service.token
    new = service.output("token", "--rotate").strip()
    assert service.post(service.request).status == 400
    service.token = new
    assert service.rank()["items"]
    keys = json.loads(service.torchserve.key_file.read_bytes())
    assert keys["inference"]["expiration time"] > "2100"


def test_all_listens_on_its_own_loopback_ports_and_secrets_stay_private(service):
    connections = [c for process in service.processes() for c in process.net_connections("tcp")]
    listening = [c.laddr for c in connections if c.status == psutil.CONN_LISTEN]
    assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert {address.port for address in listening} <= set(range(service.port, service.port + 10))

    for secret in (service.torchserve.key_file, url_file(service.project)):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    password = url_file(service.project).read_text().split(":")[2].partition("@")[0]
    folder = service.torchserve.key_file.parent
    public = [
        (folder / log).read_text() for log in ("torchserve.log", "torchserve.out", "redis.log")
    ]
    public += [" ".join(process.cmdline()) for process in service.processes()]
    assert not any(password in text or service.token in text for text in public)


def test_archives_cannot_be_registered_by_url(service):
    with pytest.raises(SlaterankError, match="does not match any allowed URL"):
        service.torchserve.register("other", service.project.archive.as_uri(), 1)


def test_metrics_count_what_happened(service):
    version = service.rank()["model_version"]
    before = read_metrics(service.torchserve.metrics(), version=version)
    service.rank(user_id="nobody", item_ids=[f"unknown {n}" for n in range(1000)])
    service.post(b"{")

    def gained(name):
        return read_metrics(service.torchserve.metrics(), version=version)[name] - before[name]

    service.wait_until(lambda: gained("unknown_items_total") >= 1000 and gained("errors_total"))
    service.wait_until(lambda: gained("feature_age_seconds"))  # the last line of a report
    assert gained("unknown_users_total") >= 1
    buckets = re.findall(r'latency_seconds_bucket.*le="(.*?)".* (.*)', service.torchserve.metrics())
    counts = [count for _, count in sorted((float(le), float(count)) for le, count in buckets)]
    assert len(counts) == len(LATENCY_BOUNDS) + 1
    assert counts == sorted(counts) != [0] * len(counts)
    assert (
        0
        < read_metrics(service.torchserve.metrics(), version=version)["feature_age_seconds"]
        < 3600
    )


def test_a_click_changes_the_next_ranking(service):
    before = service.rank(user_id="clicker")["items"]
    assert service.click("clicked", "clicker", service.request["item_ids"][0]).status == 200
    assert service.rank(user_id="clicker")["items"] != before


def test_a_new_item_is_ranked_with_no_deployment(service):
    def scores():
        return by_item(service.rank(item_ids=["fresh", "absent"])["items"], "click")

    assert len(set(scores().values())) == 1
    view = ViewRows(load_params(service.project.params_file), "item_profile")
    row = {"item_id": "fresh", "event_timestamp": datetime.now(UTC), "length_words": 500.0}
    redis = Keyspace(url_file(service.project).read_text())
    row |= {"category": "new", "publisher": "new", "tags": ["new"]}
    view.write(redis, pa.Table.from_pylist([row]), Cursor("", 0))
    service.wait_until(lambda: len(set(scores().values())) == 2)


def test_bad_feedback_is_a_400(service):
    response = service.post({"events": [{"slate_id": "s"}]}, "slaterank_feedback")
    assert response.status == 400
    assert "item_id" in response.json()["error"]


def test_one_project_is_served_once(service):
    assert "served already" in service.refusal("serve", "--port", str(service.port))


def test_a_large_body_is_refused_by_its_length_with_or_without_a_token(service):
    head = "POST /predictions/slaterank HTTP/1.1\r\nHost: x\r\nContent-Length: 4200000\r\n\r\n"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as client:
        client.sendall(head.encode())
        assert b" 413 " in client.recv(100)


def test_feedback_has_metrics(service):
    def count(name):
        return read_metrics(service.torchserve.metrics())[f"feedback_{name}_total"]

    before = {name: count(name) for name in ("posts", "rows", "refused")}
    huge = {"slate_id": 1, "user_id": 1, "item_id": 1, "outcomes": {"click": 1, "watch": 1e39}}
    assert service.post({"events": [huge]}, "slaterank_feedback").status == 400
    assert service.click("counted", "counter", "item").status == 200
    service.wait_until(lambda: all(count(name) > before[name] for name in before))


def test_an_error_that_quotes_a_long_name_arrives_whole(service):
    response = service.post({"x" * 1_000_000: 1})
    assert (response.status, "unknown field" in response.json()["error"]) == (400, True)
