"""What the kinds of feature cost: training, and requests of 500 candidates over HTTP.

    python benchmarks/serving/kinds.py [--checkout FOLDER]

The logs are the `news` preset's, with columns of noise added. Each project has a service of its
own with one worker, and they take turns on one connection. With `--checkout`, the plain project is
also run by the slaterank in that folder, and the ratios are to it.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from load import Load, http_request, run_load

from slaterank.config.news import News
from slaterank.simulation.logs import write_logs

CANDIDATES, ROUNDS = 500, 10
WORDS = [f"word{number}" for number in range(2000)]
MANY = [f"n{number}" for number in range(200)]
EVERY_KIND = {
    "features.item.title": "text",
    "features.item.photo": "vector",
    "features.item.listed_at": "time",
    "features.user.taste": "vector",
    "features.context.query": "text",
    "features.candidate": {"recall_score": "number", "source": "category"},
}
PROJECTS = {
    "plain": {},
    "plain, no crosses": {"features.history.crosses": False},
    "every kind": EVERY_KIND,
    "every kind, no crosses": EVERY_KIND | {"features.history.crosses": False},
    "200 numbers of the item": {f"features.item.{name}": "number" for name in MANY},
    "200 numbers of the candidate": {"features.candidate": dict.fromkeys(MANY, "number")},
}


def write_shop(folder: Path, users: int) -> dict[str, pd.DataFrame]:
    write_logs(News(users=users, items=2000), folder)
    rng = np.random.default_rng(0)
    tables = {path.stem: pd.read_parquet(path) for path in folder.glob("*.parquet")}
    shown, items, people = (tables[name] for name in ("impressions", "items", "users"))
    items["title"] = [" ".join(rng.choice(WORDS, 8)) for _ in items.index]
    items["photo"] = list(rng.normal(size=(len(items), 32)))
    items["listed_at"] = shown.shown_at.min() - pd.to_timedelta(rng.random(len(items)) * 99, "D")
    people["taste"] = list(rng.normal(size=(len(people), 32)))
    shown["query"] = shown.slate_id.map(
        lambda slate: " ".join(random.Random(slate).sample(WORDS, 2))
    )
    shown["recall_score"] = rng.random(len(shown)).round(4)
    shown["source"] = rng.choice(["ann", "bm25", "popular"], len(shown))
    for name, table in tables.items():
        noise = pd.DataFrame(rng.random((len(table), len(MANY)), np.float32).round(3), columns=MANY)
        tables[name] = table if name == "users" else table.join(noise)
        tables[name].to_parquet(folder / f"{name}.parquet")
    return tables


@contextmanager
def served(folder: Path, settings: dict, port: int, env: dict):
    """Yield the token, and the training rows' epoch in seconds."""

    def run(*arguments, cwd=folder):
        command = [sys.executable, "-m", "slaterank", *arguments]
        return subprocess.run(command, cwd=cwd, env=env, check=True, capture_output=True).stdout

    data = {name: f"../{name}.parquet" for name in ("impressions", "users", "items")}
    settings = {"data": data, "tune.trials": 0, "model.epochs": 2, "serve.workers": 1} | settings
    run("init", folder, *(f"--set={k}={json.dumps(v)}" for k, v in settings.items()), cwd=None)
    for stage in ("ingest", "features", "dataset", "tune", "train", "package"):
        run("stage", stage)
    epoch = json.loads((folder / "artifacts/train/curve.json").read_text())[-1]["seconds"]
    command = [sys.executable, "-m", "slaterank", "serve", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as service:
        try:
            service.stdout.readline()
            yield run("token").decode().strip(), epoch
        finally:
            service.terminate()


def body(tables: dict[str, pd.DataFrame], settings: dict, draw: random.Random) -> dict:
    rows = tables["impressions"].sample(CANDIDATES, random_state=draw.randrange(2**32))
    context = ["device", "daypart", *["query"] * ("features.context.query" in settings)]
    asked = {"user_id": rows.user_id.iloc[0], "context": dict(rows[context].iloc[0])}
    asked["item_ids"] = draw.sample(list(tables["items"].item_id), CANDIDATES)
    if names := list(settings.get("features.candidate", ())):
        asked["candidate"] = {
            name: json.loads(rows[name].to_json(orient="values", double_precision=4))
            for name in names
        }
    return asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--checkout", type=Path)
    parser.add_argument("--projects", nargs="+", default=list(PROJECTS), choices=PROJECTS)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    runs = {name: (PROJECTS[name], os.environ) for name in options.projects}
    if options.checkout:
        env = os.environ | {"PYTHONPATH": str(options.checkout / "model")}
        runs = {"plain, by the other checkout": ({}, env)} | runs
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as services:
        tables, ready = write_shop(Path(scratch), options.users), {}
        for number, (name, (settings, env)) in enumerate(runs.items()):
            port, draw = options.port + 10 * number, random.Random(0)
            token, epoch = services.enter_context(
                served(Path(scratch, str(number)), settings, port, env)
            )
            requests = [
                http_request("slaterank", token, body(tables, settings, draw)) for _ in range(100)
            ]
            run_load(port, requests, 4, 8)  # for the JVM
            ready[name] = port, requests, epoch
        loads = dict.fromkeys(ready, Load([], 0))
        for _ in range(ROUNDS):
            for name, (port, requests, _) in ready.items():
                loads[name] += run_load(port, requests, 1, 0.4)
    first = next(iter(ready))
    print("| | p50 ms | times the first | s an epoch | times the first |\n|---|--:|--:|--:|--:|")
    for name, (*_, epoch) in ready.items():
        p50, slower = loads[name].ms(50), epoch / ready[first][-1]
        print(
            f"| {name} | {p50:.2f} | {p50 / loads[first].ms(50):.2f} | {epoch:.2f} | {slower:.1f} |"
        )


if __name__ == "__main__":
    main()
