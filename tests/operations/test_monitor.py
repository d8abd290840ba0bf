"""The monitor, against the real service and a real Prometheus."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import redis
import urllib3
from ruamel.yaml import YAML
from sklearn.metrics import roc_auc_score
from tests.planted import chance, offered

from slaterank.serving.health import read_metrics
from slaterank.serving.monitor.summary import Summary
from slaterank.serving.state import State
from slaterank.store.redis.keyspace import Keyspace

pytestmark = pytest.mark.slow

OPS = Path(__file__).parents[2] / "ops"


def visit(shop, rng, change=lambda request: None, feedback=False):
    items, sent = offered(rng, 60)
    asked = {
        "user_id": f"u{rng.integers(150)}",
        "item_ids": [f"i{item}" for item in items],
        "top_k": 8,
    }
    asked |= {"context": {"device": rng.choice(["phone", "desk"])}}
    change(asked := asked | {"candidate": {name: own.tolist() for name, own in sent.items()}})
    answer = shop.rank(**asked)
    if feedback:
        clicks = dict(zip(asked["item_ids"], rng.random(60) < chance(items, sent), strict=True))
        shown = [
            {"item_id": i["item_id"], "outcomes": {"click": int(clicks[i["item_id"]])}}
            for i in answer["items"]
        ]
        slate = {"slate_id": answer["request_id"], "user_id": asked["user_id"], "items": shown}
        slate["receipt"] = answer["receipt"] if rng.random() < 0.9 else "lost"
        assert shop.post({"slates": [slate]}, "slaterank_feedback").status == 200
        pairs = [(clicks[i["item_id"]], i["predictions"]["click"]) for i in answer["items"]]
        return pairs * (slate["receipt"] != "lost")
    return []


def alarms_after(shop, requests, change=lambda request: None):
    """At a hundred requests a second, of which the monitor samples all."""
    rng = np.random.default_rng(0)
    for _ in range(requests):
        visit(shop, rng, change)
        time.sleep(0.005)
    time.sleep(2.5)
    return re.findall(r"(?m)^warning +`(\S+)`", shop.output("status"))


def test_it_is_quiet_on_unchanged_traffic_and_names_what_a_client_breaks(shop):
    def broken(request):
        del request["context"]
        request["candidate"]["shipping"] = [100 * fee for fee in request["candidate"]["shipping"]]

    assert alarms_after(shop, 600) == []
    assert alarms_after(shop, 600, broken) == ["context.device", "candidate.shipping"]
    assert read_metrics(shop.torchserve.metrics(), feature="shipping")["input_alarm"] == 1
    assert "far outside training's range" in shop.output("monitor")
    assert "<code>shipping</code>" in (shop.project.reports / "monitor.html").read_text()


def test_outcomes_are_held_against_the_predictions_of_their_answers(shop):
    rng, url = np.random.default_rng(1), State(shop.project).redis_url()
    clicked, predicted = np.array(
        [p for _ in range(300) for p in visit(shop, rng, feedback=True)]
    ).T
    shop.wait_until(lambda: Summary.read(Keyspace(url), "").outcomes.slates == 300)
    outcomes = Summary.read(Keyspace(url), "").outcomes
    click = next(one for one in outcomes.tasks if one.task == "click")
    assert click.rows == len(clicked) == 8 * (300 - outcomes.unreceipted) < 2400
    expected = roc_auc_score(clicked, predicted), predicted.sum() / clicked.sum(), clicked.mean()
    assert (click.auc, click.calibration, click.rate) == pytest.approx(expected, abs=0.002)
    assert f"on {click.rows:,} impressions" in shop.output("status")

    client = redis.from_url(url)
    kept = [
        client.dump(key) for kind in ("monitor", "inputs") for key in client.keys(f"*:{kind}:*")
    ]
    assert len(kept) == 3
    assert not re.search(rb"u\d\d", b"".join(kept) + shop.torchserve.metrics().encode())


def test_prometheus_loads_the_rules_and_answers_the_dashboard(shop, tmp_path, free_port):
    settings = YAML().load(OPS / "prometheus.yml")
    settings["rule_files"] = [str(OPS / name) for name in settings["rule_files"]]
    settings["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    settings["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{shop.port + 6}"]
    YAML().dump(settings, tmp_path / "prometheus.yml")
    address, rng = f"127.0.0.1:{free_port()}", np.random.default_rng(2)
    panels = json.loads((OPS / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    def ask(path, **fields):
        try:
            return urllib3.request("GET", f"http://{address}/api/v1/{path}", fields=fields).json()[
                "data"
            ]
        except urllib3.exceptions.HTTPError, ValueError:
            return {"result": []}

    def all_are_answered():
        visit(shop, rng, feedback=True)
        return all(ask("query", query=query)["result"] for query in queries)

    command = ["prometheus", f"--web.listen-address={address}", "--log.level=error"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            shop.wait_until(all_are_answered)
            rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
            names = ask("label/__name__/values")
        finally:
            server.kill()
    assert {rule["health"] for rule in rules} == {"ok"}
    assert {name for rule in rules for name in re.findall(r"slaterank_\w+", rule["query"])} <= set(
        names
    )
