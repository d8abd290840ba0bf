"""Materialization beside stock Feast's, on simulated users.

    python benchmarks/materialize.py --users 1000000 --stock-users 50000

Stock is `FeatureStore.materialize` with Feast's own engine and Redis store, on the same views.
Users' lists, which no file holds, come to both from slaterank's offline store.
Stock holds all rows in memory, so it runs on a smaller project, where both are timed and plain
Feast reads both back. Rows are those written to the four online views. Imports are not timed.
"""

import argparse
import resource
import sys
import time
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq
from feast import FeatureStore, RepoConfig
from simulated import apart, project_and_redis

from slaterank.store import feast_views, views
from slaterank.store.materialize import materialize
from slaterank.store.snapshot import Snapshot

SAMPLE = 1_000


def stock_store(project, url, name):
    """Feast's own Redis store, with keys under the project name `name`."""
    redis = urlsplit(url)
    connection = f"{redis.hostname}:{redis.port},password={redis.password}"
    config = RepoConfig(
        project=name,
        registry=str(project.state / f"{name}.db"),
        offline_store={"type": "slaterank.store.offline.AsofOfflineStore"},
        materialization={"pull_latest_features": True},
        online_store={"type": "redis", "connection_string": connection},
    )
    store = FeatureStore(config=config)
    store.apply(list(feast_views.definitions(Snapshot(project.root).schema).values()))
    return store


def cost(job):
    start = time.perf_counter()
    job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024)


def run_ours(project, url):
    return cost(lambda: materialize(project, Snapshot(project.root), url))


def run_stock(project, url):
    store = stock_store(project, url, "stock")
    with chdir(project.feature_repo):  # where the stock store looks for the views' files
        return cost(lambda: store.materialize(datetime.fromtimestamp(0, UTC), datetime.now(UTC)))


def read_back(project, url, name):
    store = stock_store(project, url, name)
    pairs = pq.read_table(project.impressions, columns=["user_id", "item_id"])
    sample = pairs.take(list(range(0, len(pairs), max(len(pairs) // SAMPLE, 1)))).to_pydict()
    found = store.get_online_features(store.get_feature_service("serving"), sample).to_dict()
    return repr(sorted(found.items()))  # as text, so that NaN equals NaN


def online_rows(project):
    snapshot = Snapshot(project.root)
    files = [(view, part) for view in views.ONLINE_VIEWS for part in snapshot.parts(view)]
    return sum(len(rows) for file in files for rows in snapshot.latest(*file))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--stock-users", type=int, default=50_000)
    parser.add_argument("--scratch", type=Path, help="a folder on disk for the projects")
    arguments = parser.parse_args()

    with project_and_redis(arguments.stock_users, arguments.scratch) as small:
        rows = online_rows(small[0])
        results = [("stock Feast", arguments.stock_users, rows, *apart(run_stock, *small))]
        results.append(("slaterank", arguments.stock_users, rows, *apart(run_ours, *small)))
        if read_back(*small, "stock") != read_back(*small, "slaterank"):
            raise SystemExit("Plain Feast reads other values from slaterank's materialization.")
    if arguments.users > arguments.stock_users:
        with project_and_redis(arguments.users, arguments.scratch) as large:
            rows = online_rows(large[0])
            results.append(("slaterank", arguments.users, rows, *apart(run_ours, *large)))

    print("| | simulated users | seconds | rows/s | against stock | peak memory |")
    print("|---|---|---|---|---|---|")
    stock_rate = results[0][2] / results[0][3]
    for name, users, rows, seconds, peak in results:
        rate = f"{rows / seconds:,.0f} | {rows / seconds / stock_rate:.1f}×"
        print(f"| {name} | {users:,} | {seconds:.1f} | {rate} | {peak / 1e9:.2f} GB |")


if __name__ == "__main__":
    main()
