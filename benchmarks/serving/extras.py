"""What rules, reasons, the monitor, the proxy and an experiment cost, and how fast `score` is.

    python benchmarks/serving/extras.py [--millions 10]

Requests have 500 candidates, and take turns on one connection. Each experiment has a service of its
own, like the plain one. The monitor cannot be turned off, so its share is measured in this process,
its background work included. The file has 500 items for each user, and is held against the
service's best rate on 32 connections.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import psutil
from kinds import CANDIDATES, body, served, write_shop
from load import Load, http_request, run_load

from slaterank import Ranker
from slaterank.folder import Project
from slaterank.project.presets import replace_keys
from slaterank.ranking.messages import parse_request
from slaterank.serving.monitor.inputs import InputWatch
from slaterank.serving.state import State
from slaterank.store.redis.keyspace import Keyspace

ROUNDS = 40
SETTINGS = {"features.rules_only": {"n0": "number"}, "serve.workers": os.cpu_count()}
REQUESTS = {
    "plain": {},
    "rules that drop few": {
        "filter": {"n0": {"min": 0.01}, "category": {"not": ["none"]}},
        "exclude_seen": "click",
        "boost": [{"where": {"n0": {"max": 0.2}}, "by": 1.5}],
        "weights": {"click": 2},
    },
    "plain, the top 10": {"top_k": 10},
    "explain, the top 10": {"top_k": 10, "explain": True},
}
DESIGNS = {
    "an experiment, split in half": ["--share=0.5"],
    "interleaved for all": ["--share=1", "--interleave"],
}


def monitor_ms(project, bodies):
    """Of a request, with a flush after every 500: the monitor's part, and the rest."""
    url = State(project).redis_url()
    ranker, spent = Ranker.load(project.root, url), []
    watch = InputWatch(ranker.scorer, Keyspace(url))

    def timed(job, *arguments):
        start = time.perf_counter()
        job(*arguments)
        spent.append(time.perf_counter() - start)

    ranker.watch, start = partial(timed, watch.note), time.perf_counter()
    for _ in range(10):
        for asked in bodies * 5:
            msgspec.json.encode(ranker.answer(parse_request(asked), ""))
        timed(watch.flush)
        timed(watch.judged)
    parts = sum(spent), time.perf_counter() - start - sum(spent)
    return [1000 * seconds / (50 * len(bodies)) for seconds in parts]


@contextmanager
def service(project, port, env, design=None):
    """Yield TorchServe's own port and key. With a design, it tries a second model."""

    def run(*arguments):
        command = [sys.executable, "-m", "slaterank", *arguments]
        subprocess.run(command, cwd=project.root, env=env, check=True, capture_output=True)

    with served(project.root, SETTINGS, port, env):
        if design:
            other = replace_keys(project.params_file.read_text(), {"model.seed": 1})
            project.params_file.write_text(other)
            run("stage", "train")
            run("stage", "package")
            run("experiment", "start", "--force", *design)
        yield port + 7, State(project).torchserve().key("inference")


def way(port, key, bodies):
    return port, [http_request("slaterank", key, each) for each in bodies]


def score_file(project, tables, pairs):
    """Pairs a second, and the peak of memory over all its processes."""
    users = np.resize(tables["users"].user_id, pairs // CANDIDATES)
    rng, items = np.random.default_rng(0), tables["items"].item_id.to_numpy()
    frame = {"user_id": users.repeat(CANDIDATES), "item_id": rng.choice(items, pairs)}
    pd.DataFrame(frame).to_parquet(project.root / "pairs.parquet")
    command = [sys.executable, "-m", "slaterank", "score", "pairs.parquet", "--out=out.parquet"]
    start, process, peak = time.perf_counter(), psutil.Popen(command, cwd=project.root), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return pairs / (time.perf_counter() - start), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--millions", type=float, default=10)
    parser.add_argument("--users", type=int, default=5000)
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    port, draw, key = options.port, random.Random(0), "a-key-for-the-benchmark"
    with tempfile.TemporaryDirectory() as scratch:
        tables, project = write_shop(Path(scratch), options.users), Project(Path(scratch, "p"))
        bodies = [body(tables, {}, draw) for _ in range(100)]
        env = os.environ | {"SLATERANK_TOKEN": key}
        with ExitStack() as services:
            plain = services.enter_context(service(project, port, env))
            ways = {
                name: way(*plain, [b | more for b in bodies]) for name, more in REQUESTS.items()
            }
            ways["through the proxy"] = way(port, key, bodies)
            for number, (name, design) in enumerate(DESIGNS.items(), 1):
                trial = service(
                    Project(Path(scratch, str(number))), port + 10 * number, env, design
                )
                ways[name] = way(*services.enter_context(trial), bodies)
            for name in "plain", *DESIGNS:
                run_load(*ways[name], 4, 8)  # for the JVM
            loads = dict.fromkeys(ways, Load([], 0))
            for name in list(ways) * ROUNDS:
                loads[name] += run_load(*ways[name], 1, 0.2)
            busy = run_load(*ways["plain"], 32, 8)
            watching, bare = monitor_ms(project, list(map(msgspec.json.encode, bodies)))
        rate, peak = score_file(project, tables, round(options.millions * 1e6))
    print("| | p50 ms | times plain |\n|---|--:|--:|")
    for name, load in loads.items():
        plain = loads["plain, the top 10" if "top 10" in name else "plain"]
        print(f"| {name} | {load.ms(50):.2f} | {load.ms(50) / plain.ms(50):.2f} |")
    served_rate = CANDIDATES * len(busy.latencies) / 8
    print(f"The monitor adds {watching:.3f} ms to {bare:.2f} ms in the worker.")
    print(f"`score` does {rate:,.0f} pairs a second in {peak / 1e9:.2f} GB: ", end="")
    print(f"{rate / served_rate:.1f} times the service's {served_rate:,.0f}.")


if __name__ == "__main__":
    main()
