"""Our handler against stock, careful and floor ones, in one TorchServe, with the same weights.

    python benchmarks/serving/run.py [--soak 600]

The data is simulated. Each handler has one worker, and all share the JVM, its settings and Redis.
Latency is taken on one connection and throughput on eight, in rounds that alternate between the
handlers. The load generator, TorchServe and Redis share the machine's cores.
"""

import argparse
import itertools
import multiprocessing
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from load import Load, http_request, run_load
from models import MODELS, build_project

from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.serving.service import Service, run_service
from slaterank.serving.torchserve.client import FEEDBACK, RANKING
from slaterank.serving.torchserve.traffic import BATCH_SIZE

CANDIDATES = (50, 500, 2000)
CONNECTIONS = 8
ROUNDS = 3
REQUESTS = 1000


class Bench:
    def __init__(self, project: Project, service: Service, port: int, seconds: float) -> None:
        self.project, self.port, self.seconds = project, port, seconds
        self.torchserve = service.torchserve
        self.traffic = service.supervisor.rollout.traffic
        self.token = self.torchserve.key("inference")
        users, items = (pq.read_table(project.profiles(side)) for side in ("user", "item"))
        self.users = users["user_id"].unique().to_pylist()
        self.items = items["item_id"].unique().to_pylist()
        self.chance = random.Random(0)

    def bodies(self, candidates: int, count: int = REQUESTS) -> list[dict]:
        pick = self.chance
        return [
            {"user_id": pick.choice(self.users), "item_ids": pick.sample(self.items, candidates)}
            for _ in range(count)
        ]

    def requests(self, name: str, bodies: list[dict]) -> list[bytes]:
        return [http_request(name, self.token, body) for body in bodies]

    def alternate(self, requests: dict[str, list[bytes]], connections: int) -> dict[str, Load]:
        totals = dict.fromkeys(requests, Load([], 0))
        for _, (name, each) in itertools.product(range(ROUNDS), requests.items()):
            totals[name] += run_load(self.port, each, connections, self.seconds / ROUNDS)
        return totals

    def memory(self, name: str) -> float:
        return psutil.Process(self.torchserve.live(name).workers[0].pid).memory_info().rss / 1e6

    def register(self, name: str, archive: Path) -> str:
        shutil.copyfile(archive, self.torchserve.model_store / f"{name}.mar")
        self.torchserve.register(name, f"{name}.mar", BATCH_SIZE)
        version = self.torchserve.live(name).model_version
        self.torchserve.scale(name, version, 1)
        self.traffic.wait_for_workers(name, version)
        return name

    def compare(self, model: str) -> None:
        folder = self.project.root / "models" / model
        kinds = ["stock", "careful", *(["floor"] if model == "default" else [])]
        names = {kind: self.register(f"{kind}_{model}", folder / "baseline.mar") for kind in kinds}
        names["ours"] = RANKING if model == "default" else self.register(model, folder / "ours.mar")
        self.require_agreement([names[kind] for kind in ("ours", "stock", "careful")])
        print(f"\n{model} model\n")
        print(
            "| candidates | handler | p50 ms | p99 ms | requests/s | MB | p50 ratio | rate ratio |"
        )
        print("|---|---|---|---|---|---|---|---|")
        for candidates in CANDIDATES:
            bodies = self.bodies(min(candidates, len(self.items)))
            requests = {kind: self.requests(name, bodies) for kind, name in names.items()}
            single, busy = (self.alternate(requests, count) for count in (1, CONNECTIONS))
            for kind, name in names.items():
                p50, p99, rate = single[kind].ms(50), single[kind].ms(99), busy[kind].rate
                print(
                    f"| {candidates} | {kind} | {p50:.2f} | {p99:.2f} | {rate:,.0f} "
                    f"| {self.memory(name):,.0f} | {p50 / single['ours'].ms(50):.1f} "
                    f"| {busy['ours'].rate / rate:.1f} |",
                    flush=True,
                )
        for name in set(names.values()) - {RANKING}:
            self.torchserve.unregister(name, self.torchserve.live(name).model_version)

    def require_agreement(self, names: list[str]) -> None:
        body = self.bodies(50, 1)[0] | {"time": time.time()}
        ours, *others = (
            {
                item["item_id"]: item["score"]
                for item in self.torchserve.predict(body, name)["items"]
            }
            for name in names
        )
        gap = max(abs(score - other[item]) for other in others for item, score in ours.items())
        if gap > 1e-5:
            raise RuntimeError(f"The handlers' scores differ by {gap}.")

    def rerank(self) -> None:
        print()
        for candidates in CANDIDATES[:2]:
            bodies = self.bodies(candidates)
            plain = self.requests(RANKING, bodies)
            slates = self.requests(RANKING, [body | {"slate_size": 10} for body in bodies])
            before, after = (
                load.ms(50)
                for load in self.alternate({"plain": plain, "slate": slates}, 1).values()
            )
            print(
                f"Re-ranking 50 into 10, from {candidates} candidates: p50 {after:.2f} ms against "
                f"{before:.2f}, which adds {after / before - 1:.1f} times the ranking's own."
            )

    def click(self, user: str, item: str) -> dict:
        event = {"slate_id": f"{self.chance.random()}", "user_id": user, "item_id": item}
        return {"events": [event | {"outcomes": {"click": 1}}]}

    def click_delay(self) -> None:
        delays = []
        for body in self.bodies(50, 30):
            before, start = self.torchserve.predict(body)["items"], time.perf_counter()
            self.torchserve.predict(self.click(body["user_id"], body["item_ids"][0]), FEEDBACK)
            while self.torchserve.predict(body)["items"] == before:
                if time.perf_counter() > start + 10:
                    raise RuntimeError("A click did not change the ranking.")
            delays.append(1000 * (time.perf_counter() - start))
        print(
            f"From a click to a changed ranking: median {statistics.median(delays):.0f} ms, "
            f"worst of {len(delays)} {max(delays):.0f} ms."
        )

    def ranking_beside_feedback(self, pool: ProcessPoolExecutor) -> None:
        ranking = self.requests(RANKING, self.bodies(500))
        clicks = [self.click(b["user_id"], b["item_ids"][0]) for b in self.bodies(1, 5000)]
        quiet = run_load(self.port, ranking, 1, 2 * self.seconds)
        posting = pool.submit(
            run_load, self.port, self.requests(FEEDBACK, clicks), CONNECTIONS, 2 * self.seconds
        )
        beside = run_load(self.port, ranking, 1, 2 * self.seconds)
        print(
            f"Beside {posting.result().rate:.0f} feedback requests a second, ranking 500 has p50 "
            f"{beside.ms(50):.2f} ms and p99 {beside.ms(99):.2f}, against {quiet.ms(50):.2f} and "
            f"{quiet.ms(99):.2f} alone."
        )

    def soak(self, seconds: float, frontend: psutil.Process) -> None:
        requests = self.requests(RANKING, self.bodies(500, 10 * REQUESTS))
        [java] = [child for child in frontend.children() if child.name() == "java"]
        print("| seconds | p50 ms | p99 ms | requests/s | worker MB | JVM MB |")
        print("|---|---|---|---|---|---|")
        for window in range(1, 11):
            load = run_load(self.port, requests, CONNECTIONS, seconds / 10)
            print(
                f"| {window * seconds / 10:.0f} | {load.ms(50):.2f} | {load.ms(99):.2f} "
                f"| {load.rate:,.0f} | {self.memory(RANKING):,.0f} "
                f"| {java.memory_info().rss / 1e6:,.0f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--items", type=int, default=50_000)
    parser.add_argument("--seconds", type=float, default=2.0, help="for each measurement")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--soak", type=float, metavar="SECONDS", help="run only this long a soak")
    parser.add_argument("--folder", type=Path, help="keep the project here, to use it again")
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as pool:
        project = Project((options.folder or Path(scratch, "project")).resolve())
        if not project.params_file.exists():
            build_project(project.root, options.users, options.items)
        pool.submit(int).result()
        with run_service(project, load_params(project.params_file).serve, options.port) as service:
            bench = Bench(project, service, options.port, options.seconds)
            print(f"\n{len(bench.users):,} simulated users and {len(bench.items):,} items")
            warm_up = bench.requests(RANKING, bench.bodies(50))
            run_load(options.port, warm_up, CONNECTIONS, 4 * options.seconds)  # for the JVM
            if options.soak:
                return bench.soak(options.soak, psutil.Process(service.supervisor.frontend.pid))
            for model in options.models:
                bench.compare(model)
            bench.rerank()
            bench.click_delay()
            return bench.ranking_beside_feedback(pool)


if __name__ == "__main__":
    main()
