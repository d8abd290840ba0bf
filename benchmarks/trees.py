"""slaterank against a tuned LightGBM: accuracy, the time to a model, and the time of a request.

    SLATERANK_DATA=FOLDER python benchmarks/trees.py [--logs news shop] [--seeds 3]

Both have all the cores and the same rows, learn from the validation rows in the end, and are judged
on the test rows. Our time is that of `dvc repro train` in a new project. LightGBM's is that of
reading the files, which is our `ingest`, of its features, of 20 trials and of its last fit. Its
other seeds keep the tuned settings. A request ranks 500 candidates over HTTP, with one worker, and
takes turns with LightGBM's `predict` for 500 ready rows on one thread.
"""

import argparse
import json
import os
import random
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from serving.load import http_request, run_load

from slaterank import metrics
from slaterank.config import load_params
from slaterank.evaluation.rivals.recipe import Recipe
from slaterank.evaluation.rivals.table import Table
from slaterank.evaluation.rivals.trees import Trees
from slaterank.folder import Project
from slaterank.project.presets import replace_keys

BIN, DATA = Path(sysconfig.get_path("scripts")), os.environ.get("SLATERANK_DATA")
TRIALS, CANDIDATES = 20, 500
SHOP = {"impressions": "parquet", "users": "csv", "items": "parquet", "events": "parquet"}
KUAIRAND = {
    "data": {
        "impressions": f"{DATA}/kuairand/impressions.parquet",
        "users": f"{DATA}/kuairand/users.csv",
        "items": f"{DATA}/kuairand/videos.csv",
        "format": {"list_separator": ","},
        "columns": {"item": "video_id", "time": "time_ms"},
    },
    "features": {
        "user": dict.fromkeys(["user_active_degree", "is_video_author"], "category")
        | dict.fromkeys(["follow_user_num", "fans_user_num", "register_days"], "number"),
        "item": {"tag": "categories"}
        | dict.fromkeys(["author_id", "upload_type", "music_type"], "category")
        | {"video_duration": "number"},
        "context": {"tab": "category"},
    },
    "tasks": {
        name: {"column": column, "kind": "binary"}
        for name, column in {
            "long_view": "long_view",
            "click": "is_click",
            "like": "is_like",
        }.items()
    },
    "split": {"by": "time"},
}
MOVIELENS = ["--preset=movielens", f"--data={DATA}/ml-1m"]
LOGS = {  # the arguments of `init`, and the keys to set
    "news": ([], {}),
    "shop": ([f"--{name}={DATA}/simulated-shop/{name}.{end}" for name, end in SHOP.items()], {}),
    "kuairand": ([], KUAIRAND),
    "ranklens": (["--preset=metarank", f"--data={DATA}/ranklens/events.jsonl.gz"], {}),
    "movielens-time": (MOVIELENS, {"split.by": "time", "model": {"seed": 0}}),
    "movielens-row": (MOVIELENS, {}),
}


def run(folder, program, *arguments):
    """Its seconds."""
    start = time.perf_counter()
    done = subprocess.run([BIN / program, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - start


def change(project, settings):
    project.params_file.write_text(replace_keys(project.params_file.read_text(), settings))


def reported(project, who):
    first = next(iter(json.loads((project.reports / "metrics.json").read_text())[who].values()))
    return first["auc"], first["ndcg"]


def tuned_trees(project, seeds):
    """The AUC and NDCG of each seed, the seconds for the first, and a call of its `predict`."""
    start = time.perf_counter()
    table = Table.load(project, load_params(project.params_file))
    trees = Trees(table, Recipe(table).matrix(), 0, cpu_count())
    settings = trees.tune(TRIALS)
    boosters = [trees.fit(settings)]
    seconds, (at, labels) = time.perf_counter() - start, table.labelled(0, "test")
    boosters += [trees.fit(settings | {"seed": seed}) for seed in range(1, seeds)]
    found = [
        (metrics.auc(labels, scores), metrics.ndcg(labels, scores, table.slate[at]))
        for scores in (trees.predict(booster, at) for booster in boosters)
    ]
    rows = trees.matrix.values[at[:CANDIDATES]]
    return found, seconds, lambda: boosters[0].predict(rows, num_threads=1)


def bodies(project):
    """For the users of some impressions, with their context and others' candidate features."""
    attributes = load_params(project.params_file).attributes
    shown, draw = pd.read_parquet(project.impressions), random.Random(0)
    shown, items = shown[~shown.user_id.str.startswith("~")], list(shown.item_id.unique())
    for seed in range(50):
        rows = json.loads(shown.sample(CANDIDATES, random_state=seed).to_json(date_format="iso"))
        lists = {column: list(values.values()) for column, values in rows.items()}
        yield {
            "user_id": lists["user_id"][0],
            "item_ids": draw.sample(items, CANDIDATES),
            "context": {f.name: lists[f.column][0] for f in attributes["context"]},
            "candidate": {f.name: lists[f.column] for f in attributes["candidate"]},
        }


def latencies(project, predict, port):
    """The medians of a request and of `predict`, in ms."""
    command, ours, theirs = [BIN / "slaterank", "serve", f"--port={port}"], [], []
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=project.root, **quiet) as service:
        try:
            service.stdout.readline()
            token = subprocess.check_output(
                [BIN / "slaterank", "token"], cwd=project.root, text=True
            )
            requests = [http_request("slaterank", token.strip(), b) for b in bodies(project)]
            run_load(port, requests, 4, 6)  # for the JVM
            for _ in range(5):
                ours += run_load(port, requests, 1, 0.3).latencies
                for _ in range(20):
                    start = time.perf_counter()
                    predict()
                    theirs.append(time.perf_counter() - start)
        finally:
            service.terminate()
    return 1000 * np.median(ours), 1000 * np.median(theirs)


def contest(name, folder, seeds, port):
    arguments, settings = LOGS[name]
    run(folder, "slaterank", "init", name, *arguments)
    project, ours = Project(folder / name), []
    change(project, settings | {"serve.workers": 1})
    reading = run(project.root, "dvc", "repro", "ingest")
    seconds = reading + run(project.root, "dvc", "repro", "train")
    untuned_seconds = run(project.root, "dvc", "repro", "rivals")
    theirs, their_seconds, predict = tuned_trees(project, seeds)
    for seed in range(seeds):
        change(project, {"model.seed": seed})
        run(project.root, "dvc", "repro")
        ours.append(reported(project, "test"))
    request, bare = latencies(project, predict, port)
    scores = [np.mean(ours, 0), np.mean(theirs, 0), reported(project, "lightgbm")]
    cells = [name, *(f"{auc:.4f}, {ndcg:.4f}" for auc, ndcg in scores)]
    for own, other, digits in (seconds, reading + their_seconds, 0), (request, bare, 2):
        cells += [f"{own:.{digits}f}", f"{other:.{digits}f}", f"{own / other:.2f}"]
    return [*cells, f"{untuned_seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS) if DATA else ["news"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the projects here")
    parser.add_argument("--port", type=int, default=18080)
    options = parser.parse_args()
    os.environ.pop("SLATERANK_REDIS_URL", None)  # these users must not reach a real store
    heads = ["log", "our AUC, NDCG", "LightGBM, tuned", "untuned", "our s", "its s", "ratio"]
    heads += ["request ms", "its predict", "ratio", "the report's rivals, s"]
    print(f"| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.logs:
            cells = contest(name, options.folder or Path(scratch), options.seeds, options.port)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
