"""Long runs against the real service: `make soak`."""

import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import urllib3
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from tests.bodies import POSTS, REQUESTS
from tests.store.posting import logged_slates

from slaterank.serving.processes import is_running
from slaterank.serving.torchserve.client import FEEDBACK, RANKING

pytestmark = [pytest.mark.slow, pytest.mark.soak, pytest.mark.timeout(1800)]

FUZZ_SECONDS = 600
MOST_SECONDS, MOST_BYTES = 20, 2 << 30  # for one body, and for one process
SPLICES = [b"null", b"[", b"{", b'"', b"\\ud800", b"\\u0000", b"\xff", b"1e999", b"-", b"9" * 5000]
SPLICES += [b"[" * 100_000, b"NaN", b"9999", b"0000", b"+23:59", b"true", b" " * 4_000_000]


def damaged(body, draw):
    for _ in range(draw.choice([0, 1, 1, 3])):
        at = draw.randrange(len(body))
        body = body[:at] + draw.choice(SPLICES) + body[at + draw.choice([0, 1, 4]) :]
    return body[:4_100_000]


def test_no_body_gives_a_server_error_or_hangs(site):
    site.start()
    workers = [psutil.Process(site.torchserve.live(m).workers[0].pid) for m in (RANKING, FEEDBACK)]
    statuses, deadline = Counter(), time.monotonic() + FUZZ_SECONDS
    for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):

        @seed(number)
        @settings(deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(request=REQUESTS, post=POSTS, draw=st.randoms(use_true_random=True))
        def send(request, post, draw):
            for model, body in [(FEEDBACK, post), *[(RANKING, request)] * 5]:
                began = time.monotonic()
                answer = site.post(damaged(json.dumps(body).encode(), draw), model)
                statuses[model, answer.status] += 1
                assert answer.status in (200, 400, 413), answer.data
                assert b'"score":null' not in answer.data
                assert time.monotonic() - began < MOST_SECONDS
            assert all(worker.memory_info().rss < MOST_BYTES for worker in workers)

        send()
    print(statuses)
    site.restart()
    assert site.health() == 200


def test_twenty_kills_lose_and_double_no_acknowledged_event(site):
    draw, numbers, acknowledged = random.Random(0), itertools.count(), []

    def send():
        while True:
            name = f"slate {next(numbers)}"
            try:
                if site.click(name, f"user {len(acknowledged) % 7}", "item").status == 200:
                    acknowledged.append(name)
            except urllib3.exceptions.HTTPError:
                return

    for _ in range(20):
        site.start()
        family = site.processes()
        writer = psutil.Process(site.torchserve.live(FEEDBACK).workers[0].pid)
        with ThreadPoolExecutor(8) as clients:
            for _ in range(8):
                clients.submit(send)
            time.sleep(draw.uniform(0.2, 2))
            draw.choice([writer, site.process, site.redis_process()]).kill()
            time.sleep(draw.uniform(0, 0.3))
            site.process.kill()
        site.wait_until(lambda family=family: not any(map(is_running, family)))
    stored = Counter(logged_slates(site.project))
    print(len(acknowledged), "acknowledged;", len(stored), "stored")
    assert len(acknowledged) > 200
    assert {stored[name] for name in acknowledged} == {1}
