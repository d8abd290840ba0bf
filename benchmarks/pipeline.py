"""Time and peak memory of every stage and command, on simulated logs of several sizes.

    python benchmarks/pipeline.py --millions 1 10 30

Each size is a fresh project with one epoch and no tuning. The logs are written beforehand, so
`ingest` reads files as it would a team's. A stage's figures include DVC's own work. Memory is the
resident set of a command and its children together, mapped files included, sampled every 50 ms.
If SLATERANK_DATA names a folder with `ml-1m`, the stages before `tune` are timed on that too.
"""

import argparse
import os
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from slaterank.config.news import News
from slaterank.pipeline.stages import Stage
from slaterank.simulation.logs import write_logs

BIN = Path(sysconfig.get_path("scripts"))
VISITS = 3  # of 10 impressions each, so 30 million impressions come from a million users
FEEDBACK_ROWS = 10_000
TABLES = {table: f"logs/{table}.parquet" for table in ("impressions", "users", "items")}
SETTINGS = ["data.reader=files", "model.epochs=1", "tune.trials=0"]
SETTINGS += [f"data.{table}=../{path}" for table, path in TABLES.items()]


@dataclass
class Bench:
    """Runs commands, and keeps the seconds and the peak bytes of each."""

    folder: Path
    costs: dict[str, tuple[float, int]] = field(default_factory=dict)

    def run(self, name, *command):
        with self.running(name, *command, until=None):
            pass

    @contextmanager
    def running(self, name, program, *arguments, until):
        """Measure a command until it ends or prints `until`, and keep it running in the block."""
        print(f"  {name}", flush=True)
        with tempfile.NamedTemporaryFile() as log:
            output, start, peak = Path(log.name), time.perf_counter(), 0
            process = psutil.Popen(
                [BIN / program, *arguments], cwd=self.folder, stdout=log, stderr=subprocess.STDOUT
            )
            try:
                while process.poll() is None and not (until and until in output.read_text()):
                    peak = max(peak, resident(process))
                    time.sleep(0.05)
                if process.returncode:
                    raise SystemExit(f"{name} failed:\n{output.read_text()}")
                self.costs[name] = time.perf_counter() - start, peak
                yield
            finally:
                if process.poll() is None:
                    process.terminate()
                    process.wait()


def resident(process):
    with suppress(psutil.Error):
        return sum(one.memory_info().rss for one in [process, *process.children(recursive=True)])
    return 0


def measure(millions, folder, port):
    """The costs by step, and the number of impressions."""
    news = News(users=round(millions * 1e6 / (10 * VISITS)), visits=VISITS)
    with ProcessPoolExecutor(1) as pool:  # so that this process does not keep the memory
        pool.submit(write_logs, news, folder / "logs").result()
    with pq.ParquetFile(folder / TABLES["impressions"]) as logs:
        rows, sample = logs.metadata.num_rows, next(logs.iter_batches(FEEDBACK_ROWS)).to_pandas()
    sample.assign(slate_id="new-" + sample.slate_id.astype(str)).to_parquet(folder / "new.parquet")

    bench = Bench(folder)
    bench.run("--help", "slaterank", "--help")
    bench.run("init --impressions", "slaterank", "init", "drafted", *options(TABLES))
    bench.run("init", "slaterank", "init", "project", *(f"--set={line}" for line in SETTINGS))

    bench.folder = folder / "project"
    bench.run("links and watch", "dvc", "repro", "watch")
    for stage in Stage:
        bench.run(stage, "dvc", "repro", "--single-item", stage)
    seconds, peaks = zip(*(bench.costs[stage] for stage in Stage), strict=True)
    bench.costs["all stages"] = sum(seconds), max(peaks)
    bench.run("dvc repro, up to date", "dvc", "repro")

    with bench.running("serve, until ready", "slaterank", "serve", f"--port={port}", until="ready"):
        bench.run("token", "slaterank", "token")
        bench.run("status", "slaterank", "status")
        bench.run("rank", "slaterank", "rank", str(sample.user_id[0]), *sample.item_id[:500])
        bench.run(f"feedback, {len(sample):,} rows", "slaterank", "feedback", "../new.parquet")
        bench.run("deploy", "slaterank", "deploy")
    return bench.costs, rows


def movielens(source, folder):
    """The seconds of one `dvc repro` up to the stage before `tune`."""
    bench = Bench(folder)
    bench.run("init", "slaterank", "init", "project", "--preset=movielens", f"--data={source}")
    bench.folder = folder / "project"
    bench.run("dvc repro dataset", "dvc", "repro", "dataset")
    return bench.costs["dvc repro dataset"][0]


def options(values):
    return [f"--{name}={value}" for name, value in values.items()]


def report(results):
    """A Markdown table, with a column for each size."""
    lines = [
        ["step", *(f"{rows:,} impressions" for _, rows in results)],
        ["---"] * (len(results) + 1),
    ]
    for step in results[0][0]:
        costs = [costs[step] for costs, _ in results]
        lines.append([step, *(f"{seconds:.1f} s, {peak / 1e9:.2f} GB" for seconds, peak in costs)])
    per_row = [costs["all stages"][0] / rows for costs, rows in results]
    lines.append(
        ["all stages, a row", *(f"{t * 1e6:.1f} µs ({t / per_row[0]:.2f}×)" for t in per_row)]
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10, 30])
    parser.add_argument("--scratch", type=Path, help="a folder on disk for the projects")
    parser.add_argument("--port", type=int, default=18080, help="the first of ten free ports")
    arguments = parser.parse_args()
    os.environ.pop("SLATERANK_REDIS_URL", None)  # simulated users must not reach a real store

    if data := os.environ.get("SLATERANK_DATA"):
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            seconds = movielens(Path(data, "ml-1m").resolve(), Path(folder))
        print(f"On MovieLens-1M, the stages before `tune` take {seconds:.1f} s.", flush=True)

    results = []
    for millions in arguments.millions:
        print(f"{millions:g} million simulated impressions, {os.cpu_count()} cores", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            results.append(measure(millions, Path(folder), arguments.port))
        print(report(results), flush=True)


if __name__ == "__main__":
    main()
