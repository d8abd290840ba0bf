"""Training speed beside DeepCTR-Torch and Torch-RecHub, on MovieLens-1M.

    SLATERANK_DATA=FOLDER python benchmarks/training/run.py

FOLDER holds `ml-1m`. All train DeepFM on the same rows: 8 fields of 16 dimensions, layers of 128
and 64 units, 2,048 training rows a batch. They take turns, an epoch each. Rows per second are over
the training passes that all ran, after the first two, in which steps are compiled. Time to an AUC
includes those, and validation. Early stopping sees validation rows only. All get the same threads,
and the settings of OpenMP and of glibc's allocator that slaterank gives itself.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np
import torch
from joblib import cpu_count
from ours import MODEL, eight_fields
from turns import take_turns

from slaterank.cli.main import SPIN_COUNT
from slaterank.config import load_params
from slaterank.features.builtin import Id
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.training.fit import fit
from slaterank.training.hardware import MMAP_BYTES, TRIM_BYTES
from slaterank.training.objectives import new_objective

HERE = Path(__file__).resolve().parent
PEERS = {"DeepCTR-Torch": "deepctr-torch==0.3.0", "Torch-RecHub": "torch-rechub==0.9.0"}
OURS = {
    "baseline, compiled": {"method": "baseline", "compile": True},
    "baseline": {"method": "baseline", "compile": False},
    "sar_plus, compiled": {"method": "sar_plus", "compile": True},
    "sar_plus": {"method": "sar_plus", "compile": False},
}
WARM = 2
FEATURES = {
    "user": dict.fromkeys(["gender", "age", "occupation", "zip_region"], "category"),
    "item": {"year": "category", "genres": "categories"},
    "history": {"statistics": False, "recent_items": 0},
}


def movielens(source, folder):
    tasks = {"like": {"column": "rating", "kind": "binary", "threshold": 4}}
    settings = {"data.impressions": str(source), "features": FEATURES, "tasks": tasks}
    project = create_project(folder, replace_keys(preset_text("movielens"), settings))
    for stage in (Stage.INGEST, Stage.FEATURES, Stage.DATASET):
        stage.run(project, load_params(project.params_file))
    return eight_fields(project)


def peer_commands(data, folder):
    """In an environment of their own, which borrows this one's torch so that the build is equal."""
    venv.create(folder / "peers")
    python = folder / "peers" / "bin" / "python"
    packages = sysconfig.get_path("purelib", vars={"base": folder / "peers"})
    Path(packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--python", python]
    subprocess.run([*install, *PEERS.values()], check=True)
    users, profiles = data.user.repeat_interleave(data.sizes, 0), data.profile[data.profile_row]
    fields = torch.cat([users, data.item, profiles], 1).numpy()
    np.savez(folder / "rows.npz", x=fields - fields.min(0), y=data.labels[:, 0], split=data.split)
    return {name: [python, HERE / "peers.py", name] for name in PEERS}


def common_environment(threads):
    return os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "GOMP_SPINCOUNT": SPIN_COUNT,
        "MALLOC_MMAP_THRESHOLD_": str(MMAP_BYTES),
        "MALLOC_TRIM_THRESHOLD_": str(TRIM_BYTES),
    }


def step_seconds(data, users):
    """The median step of an epoch in which each slate's user is drawn from so many."""
    old = data.encoder
    ids = Id(column="user_id", unknown=1, vocabulary=range(users))
    encoder = msgspec.structs.replace(old, user=[ids])
    user = torch.randint(2, users + 2, (len(data.sizes), 1), dtype=torch.int32)
    data, ticks = dataclasses.replace(data, encoder=encoder, user=user), []

    def timed(batches, steps):
        for batch in batches:
            ticks.append(time.perf_counter())
            yield batch

    model = MODEL.model_copy(update={"method": "baseline", "epochs": 1})
    fit(new_objective(encoder.layout, model), data, model, through=timed)
    return np.median(np.diff(ticks))


def seconds_to(epochs, auc):
    elapsed = zip(accumulate(epoch["seconds"] for epoch in epochs), epochs, strict=True)
    return next((f"{t:.1f}" for t, epoch in elapsed if epoch["score"] >= auc), "never")


def report(reports, rows):
    epochs = {name: found[:-1] for name, found in reports.items()}
    common = min(map(len, epochs.values()))
    speeds = {n: rows / np.mean([e["training"] for e in epochs[n][WARM:common]]) for n in epochs}
    rivals = [name for name in PEERS if name in reports] or ["baseline"]
    fastest = max(rivals, key=speeds.get)
    targets = {name: max(epoch["score"] for epoch in epochs[name]) for name in rivals}
    times = " | ".join(f"s to {name}'s best, {auc:.4f}" for name, auc in targets.items())
    print(f"| | rows/s, epochs {WARM + 1} to {common} | times {fastest} | test AUC | {times} |")
    print("|---|" + "--:|" * (3 + len(targets)))
    for name, speed in speeds.items():
        figures = [f"{speed:,.0f}", f"{speed / speeds[fastest]:.1f}"]
        figures += [f"{reports[name][-1]['test']:.4f}"]
        figures += [seconds_to(epochs[name], auc) for auc in targets.values()]
        print(f"| {name} | {' | '.join(figures)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-peers", action="store_true", help="time slaterank alone")
    parser.add_argument("--threads", type=int, default=MODEL.threads, help="for every side")
    arguments = parser.parse_args()
    threads = min(arguments.threads, cpu_count())
    if "SLATERANK_DATA" not in os.environ:
        return print("The training benchmark is skipped: SLATERANK_DATA is not set.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = movielens(Path(os.environ["SLATERANK_DATA"], "ml-1m").resolve(), folder / "project")
        commands = {} if arguments.no_peers else peer_commands(data, folder)
        for name, settings in OURS.items():
            given = json.dumps(settings | {"threads": threads})
            commands[name] = [sys.executable, HERE / "ours.py", given]
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")}
        reports = take_turns(commands, folder, common_environment(threads) | cache)
        assert {found[-1]["threads"] for found in reports.values()} == {threads}
        print(f"Threads for each: {threads}\n")
        report(reports, int(data.holds("train").sum()))
        pairs = [[step_seconds(data, users) for users in (10_000, 10_000_000)] for _ in range(3)]
        small, large = np.mean(pairs, axis=0)
        print(
            f"\nA step takes {small * 1e3:.2f} ms with 10,000 user ids, and "
            f"{large / small:.2f} times that with 10 million."
        )
    return None


if __name__ == "__main__":
    main()
