"""Training speed beside DeepCTR-Torch and Torch-RecHub, on MovieLens-1M.

    SLATERANK_DATA=FOLDER python benchmarks/training/run.py

FOLDER holds `ml-1m`. All train DeepFM on the same rows: 8 fields of 16 dimensions, layers of 128
and 64 units, 2,048 rows a batch. Rows per second count training rows, over the median epoch's
training pass. Time to an AUC includes validation. Early stopping sees validation rows only.
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
import torch

from slaterank.config import load_params
from slaterank.config.model import Model
from slaterank.pipeline.presets import preset_text, replace_keys
from slaterank.pipeline.scaffold import create_project
from slaterank.pipeline.stages import Stage
from slaterank.training.batches import Batches
from slaterank.training.dataset import Dataset
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.scoring import score_rows

PEERS = {"DeepCTR-Torch": "deepctr-torch==0.3.0", "Torch-RecHub": "torch-rechub==0.9.0"}
MODEL = Model(backbone="deepfm", embedding_dim=16, hidden=[128, 64], position_bias=False)
FEATURES = {
    "user": dict.fromkeys(["gender", "age", "occupation", "zip_region"], "category"),
    "item": {"year": "number", "genres": "categories"},
    "history": {"statistics": False, "recent_items": 0},
}


def movielens(source, folder):
    """With each movie's first genre only, so that every field has one value."""
    tasks = {"like": {"column": "rating", "kind": "binary", "threshold": 4}}
    settings = {"data.impressions": str(source), "features": FEATURES, "tasks": tasks}
    project = create_project(folder, replace_keys(preset_text("movielens"), settings))
    for stage in (Stage.INGEST, Stage.FEATURES, Stage.DATASET):
        stage.run(project, load_params(project.params_file))
    data = Dataset.load(project.encoded)
    data.encoder.item[-1].width = 1
    return dataclasses.replace(data, item=data.item[:, :3].contiguous())


def ours(data, **settings):
    model, passes = MODEL.model_copy(update=settings), []

    def timed(batches, steps):
        start = time.perf_counter()
        yield from batches
        passes.append(time.perf_counter() - start)

    fitted = fit(new_objective(data.encoder.layout, model), data, model, through=timed)
    heads = fitted.objective.heads
    test = score_rows(fitted.objective.predict, Batches(data, "test", heads), data).score(heads)
    epochs = [(epoch.seconds, epoch.valid_score) for epoch in fitted.curve]
    return {"passes": passes, "epochs": epochs, "test": test}


def peers(data, folder):
    """In an environment of their own, which borrows this one's torch so that the build is equal."""
    venv.create(folder / "peers")
    python = folder / "peers" / "bin" / "python"
    packages = sysconfig.get_path("purelib", vars={"base": folder / "peers"})
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--python", python]
    subprocess.run([*install, *PEERS.values()], check=True)
    fields = torch.cat([data.user.repeat_interleave(data.sizes, 0), data.item], 1).numpy()
    np.savez(folder / "rows.npz", x=fields - fields.min(0), y=data.labels[:, 0], split=data.split)
    for name in PEERS:
        script = Path(__file__).with_name("peers.py")
        subprocess.run([python, script, name], cwd=folder, check=True, capture_output=True)
        yield name, json.loads((folder / "result.json").read_text())


def step_seconds(data, users):
    """The median step when the slates' users are drawn from a table of this many."""
    encoder = data.encoder
    ids = type(encoder.user[0])("user_id", 1, range(users))
    user = torch.randint(2, users + 2, (len(data.sizes), 1), dtype=torch.int32)
    encoder = type(encoder)([ids], encoder.item, encoder.category, 0, encoder.outcomes)
    data, ticks = dataclasses.replace(data, encoder=encoder, user=user), []

    def timed(batches, steps):
        for batch in islice(batches, 300):
            ticks.append(time.perf_counter())
            yield batch

    model = MODEL.model_copy(update={"method": "baseline", "epochs": 1})
    fit(new_objective(encoder.layout, model), data, model, through=timed)
    return float(np.median(np.diff(ticks)))


def seconds_to(result, auc):
    elapsed = accumulate(seconds for seconds, _ in result["epochs"])
    reached = (t for t, (_, score) in zip(elapsed, result["epochs"], strict=True) if score >= auc)
    return next(reached, float("nan"))


def report(results, rows):
    speeds = {name: rows / statistics.median(r["passes"]) for name, r in results.items()}
    fastest = max((name for name in PEERS if name in results), key=speeds.get, default=None)
    fastest = fastest or next(iter(results))
    target = max(score for _, score in results[fastest]["epochs"])
    print(f"| | rows/s | times {fastest} | test AUC | seconds to validation AUC {target:.4f} |")
    print("|---|--:|--:|--:|--:|")
    for name, result in results.items():
        print(
            f"| {name} | {speeds[name]:,.0f} | {speeds[name] / speeds[fastest]:.1f} "
            f"| {result['test']:.4f} | {seconds_to(result, target):.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-peers", action="store_true", help="time slaterank alone")
    arguments = parser.parse_args()
    if "SLATERANK_DATA" not in os.environ:
        return print("The training benchmark is skipped: SLATERANK_DATA is not set.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = movielens(Path(os.environ["SLATERANK_DATA"], "ml-1m").resolve(), folder / "project")
        results = {} if arguments.no_peers else dict(peers(data, folder))
        results["baseline"] = ours(data, method="baseline")
        results["baseline, float32"] = ours(data, method="baseline", precision="float32")
        results["sar_plus"] = ours(data, method="sar_plus")
        report(results, int(data.holds("train").sum()))
        small, large = step_seconds(data, 10_000), step_seconds(data, 10_000_000)
        print(
            f"\nA step takes {small * 1e3:.2f} ms with 10,000 user ids, and "
            f"{large / small:.2f} times that with 10 million."
        )
    return None


if __name__ == "__main__":
    main()
