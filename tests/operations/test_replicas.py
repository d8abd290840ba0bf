"""Two replicas of one project folder, with one key."""

import copy
import threading
from collections import Counter

import pytest
import urllib3
from tests.serving.test_rollout import take_outputs
from tests.sites import Site

pytestmark = pytest.mark.slow

TOKEN = "a-key-that-clients-keep"


@pytest.fixture
def replicas(built_project, tmp_path, ten_ports, redis_url):
    one = Site(built_project, tmp_path, ten_ports())
    with one.project.params_file.open("a") as params:
        params.write("\nserve: {workers: 1, deadline_ms: 500, drain_seconds: 1}\n")
    one.env |= {"SLATERANK_REDIS_URL": redis_url, "SLATERANK_TOKEN": TOKEN}
    two = copy.copy(one)
    two.port, two.env = ten_ports(), one.env | {"SLATERANK_REPLICA": "two"}
    try:
        for site in one, two:
            site.start()
        yield one, two
    finally:
        for site in one, two:
            if site.process:
                site.stop()


@pytest.mark.soak
def test_a_restart_under_load_fails_no_request_and_one_deploy_moves_both(replicas, successor):
    one, two = replicas
    assert one.output("token").strip() == one.token == two.token == TOKEN
    assert one.post(one.request, Authorization=f"Bearer {TOKEN}x").status == 400
    answers, done = Counter(), threading.Event()

    def client():
        """It knows nothing of health, and turns to the other only if it cannot connect."""
        while not done.wait(0.005):
            for site in replicas:
                try:
                    answers[site.port, site.post(site.request).status] += 1
                    break
                except urllib3.exceptions.NewConnectionError:
                    continue
                except urllib3.exceptions.HTTPError as error:
                    answers[site.port, repr(error)] += 1

    clients = [threading.Thread(target=client) for _ in range(4)]
    for thread in clients:
        thread.start()
    try:
        one.wait_until(lambda: answers.total() > 50)
        one.process.terminate()
        one.wait_until(lambda: one.health("/health/ranking") == 503)
        assert one.process.wait() == 0
        one.start()
        so_far = answers[one.port, 200]
        one.wait_until(lambda: answers[one.port, 200] > so_far + 50)
    finally:
        done.set()
        for thread in clients:
            thread.join()
    assert set(answers) == {(one.port, 200), (two.port, 200)}

    def versions():
        return {site.rank()["model_version"] for site in replicas}

    [first] = versions()
    take_outputs(one.project, successor)
    assert "replica two has followed" in one.output("deploy", "--force")
    assert len(versions() - {first}) == len(versions()) == 1
    two.output("rollback")
    assert versions() == {first}
