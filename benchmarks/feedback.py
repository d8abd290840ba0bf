"""Feedback over HTTP, beside ranking, on simulated users.

    python benchmarks/feedback.py

It drives the commands and the service as a user does, so with `--posts-only` it measures other
releases too. There is one ranking worker. The load generator, TorchServe and Redis share the cores.
Every post is answered as stored and applied.
"""

import argparse
import http.client
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import redis
from serving.load import Load, http_request, run_load

RANKING, FEEDBACK = "slaterank", "slaterank_feedback"
CONNECTIONS, CANDIDATES, SLATE_ITEMS, HISTORY = 32, 500, 10, 200
ROUNDS, SAMPLES = 3, 200
COMMAND = [sys.executable, "-m", "slaterank"]


def command(folder, *arguments):
    return subprocess.check_output([*COMMAND, *arguments], cwd=folder, text=True).strip()


def build(folder, users, items):
    """Counters wait for the end of the day, so that they can be timed apart."""
    settings = {"data.news": {"users": users, "items": items, "visits": 3}, "serve.workers": 1}
    settings |= {"features.history.snapshot_minutes": 1440, "model.epochs": 1, "tune.trials": 0}
    folder.mkdir(parents=True)
    command(folder, "init", ".", *(f"--set={k}={json.dumps(v)}" for k, v in settings.items()))
    for stage in ("ingest", "features", "dataset", "tune", "train", "package"):
        command(folder, "stage", stage)


@contextmanager
def serving(folder, port):
    for file in folder.glob("feedback/log.sqlite*"):
        file.unlink()
    serve = [*COMMAND, "serve", "--port", str(port)]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as service:
        try:
            service.stdout.readline()
            yield
        finally:
            service.terminate()


class Bench:
    def __init__(self, folder, port):
        self.folder, self.port, self.token = folder, port, command(folder, "token")
        self.users, self.items = (
            pq.read_table(folder / f"artifacts/ingest/{side}s.parquet")[f"{side}_id"].to_pylist()
            for side in ("user", "item")
        )
        self.draw, self.rows = random.Random(0), 0
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def send(self, model, body):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        self.connection.request("POST", f"/predictions/{model}", json.dumps(body).encode(), headers)
        answer = json.load(self.connection.getresponse())
        if not answer.get("applied" if model == FEEDBACK else "items"):
            raise RuntimeError(f"The service answered {answer}")
        return answer

    def slate(self, user=None, size=SLATE_ITEMS):
        """Of random items, with a click on the first."""
        items = [{"item_id": item} for item in self.draw.sample(self.items, size)]
        items[0]["outcomes"] = {"click": 1}
        self.rows += size
        user = user or self.draw.choice(self.users)
        return {"slate_id": uuid.uuid4().hex, "user_id": user, "items": items}

    def ranking(self):
        items = self.draw.sample(self.items, CANDIDATES)
        return {"user_id": self.draw.choice(self.users), "item_ids": items}

    def throughput(self, seconds):
        """In alternating rounds, after one to warm up. No post is sent twice."""
        rankings = [http_request(RANKING, self.token, self.ranking()) for _ in range(1000)]
        posts = (
            http_request(FEEDBACK, self.token, {"slates": [self.slate()]})
            for _ in itertools.count()
        )
        rounds = [
            [run_load(self.port, each, CONNECTIONS, seconds) for each in (rankings, posts)]
            for _ in range(1 + ROUNDS)
        ]
        ranked, posted = (sum(loads[1:], Load([], 0)) for loads in zip(*rounds, strict=True))
        yield f"rankings of {CANDIDATES}, {CONNECTIONS} connections", f"{ranked.rate:,.0f} a second"
        yield f"posts of one slate, {CONNECTIONS} connections", f"{posted.rate:,.0f} a second"

    def click(self):
        """From sending a click to the end of the next ranking, which must have changed."""
        request = self.ranking()
        slate = self.slate(request["user_id"])
        self.send(FEEDBACK, {"slates": [slate]})
        before = self.send(RANKING, request)["items"]
        event = {key: slate[key] for key in ("slate_id", "user_id")} | slate["items"][1]
        start = time.perf_counter()
        self.send(FEEDBACK, {"events": [event | {"outcomes": {"click": 1}}]})
        if self.send(RANKING, request)["items"] == before:
            raise RuntimeError("A click did not change the ranking.")
        return time.perf_counter() - start

    def counters(self):
        """`slaterank feedback` brings them up to date at once. Its second run has nothing to do."""
        row = f"once,{self.users[0]},{self.items[0]},{int(time.time())},1"
        (self.folder / "one.csv").write_text(f"slate_id,user_id,item_id,shown_at,clicked\n{row}\n")
        busy, idle = (timed(command, self.folder, "feedback", "one.csv") for _ in range(2))
        each = 1000 * (busy - idle) * SLATE_ITEMS / self.rows
        yield "the counters of items, in the background", f"{each:.2f} ms a slate"

    def bytes_of_a_user(self):
        """One who has the most positives beside the history is larger still."""
        client = redis.from_url((self.folder / ".slaterank/redis_url").read_text())
        for user, slates in (("light", HISTORY // SLATE_ITEMS), ("ordinary", 100)):
            self.send(FEEDBACK, {"slates": [self.slate(user) for _ in range(slates)]})
            [key] = client.keys(f"*{user}*")
            size = client.memory_usage(key, samples=0)
            yield f"a user of {slates * SLATE_ITEMS:,} impressions in Redis", f"{size:,} bytes"

    def heavy_user(self, impressions):
        def flood():
            for _ in range(impressions // 10_000):
                self.send(FEEDBACK, {"slates": [self.slate("heavy", 100) for _ in range(100)]})

        yield "posts of 10,000 impressions", f"{impressions / timed(flood):,.0f} impressions/s"
        pairs = [
            [timed(self.send, FEEDBACK, {"slates": [self.slate(u)]}) for u in ("ordinary", "heavy")]
            for _ in range(SAMPLES)
        ]
        for count, delays in zip((1000, impressions), zip(*pairs, strict=True), strict=True):
            yield f"a post for a user of {count:,} impressions", percentiles(delays)


def timed(job, *arguments):
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=100)
    return f"p50 {1000 * cuts[49]:.1f} ms, p99 {1000 * cuts[98]:.1f} ms"


def measure(bench, options):
    yield from bench.throughput(options.seconds)
    if not options.posts_only:
        yield (
            "from a click to a changed ranking",
            percentiles([bench.click() for _ in range(SAMPLES)]),
        )
        yield from bench.counters()
        yield from bench.bytes_of_a_user()
        yield from bench.heavy_user(options.heavy)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--items", type=int, default=5_000)
    parser.add_argument("--heavy", type=int, default=3_000_000, help="one user's impressions")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each round")
    parser.add_argument("--posts-only", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the project here; its feedback is reset")
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve() / "feedback-benchmark"
        if not folder.exists():
            build(folder, options.users, options.items)
        with serving(folder, options.port):
            print(f"| {options.users:,} users and {options.items:,} items | |\n|---|---|")
            for name, figure in measure(Bench(folder, options.port), options):
                print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
