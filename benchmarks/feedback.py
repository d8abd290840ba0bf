"""How soon one click shows, and how many impressions a second are taken in bulk.

    python benchmarks/feedback.py --users 100000 --impressions 200000

All on simulated users and a real Redis, with no HTTP. Each time runs until the events are on disk
and the users' new history is in Redis. The command's time includes starting Python.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from simulated import project_and_redis

from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.materialize import materialize
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.snapshot import Snapshot

SLATE_ITEMS = 10
POST_SLATES = 1_000
CLICKS = 200


def new_slates(project, count, name):
    """Slates of random items for random users, each with a click on its first."""
    draw = np.random.default_rng(0)
    users, items = (
        pq.read_table(project.profiles(s))[f"{s}_id"].to_numpy() for s in ("user", "item")
    )
    return [
        {
            "slate_id": f"{name}{number}",
            "user_id": user,
            "items": [
                {"item_id": item, "outcomes": {"click": int(place == 0)}}
                for place, item in enumerate(draw.choice(items, SLATE_ITEMS, replace=False))
            ],
        }
        for number, user in enumerate(draw.choice(users, count))
    ]


def time_clicks(live, online, slates):
    for slate in slates:
        start = time.perf_counter()
        live.post(json.dumps({"slates": [slate]}).encode())
        user = online.user(slate["user_id"])
        yield time.perf_counter() - start
        assert user["recent_items"][-1] == slate["items"][-1]["item_id"]


def time_posts(live, slates):
    starts = range(0, len(slates), POST_SLATES)
    bodies = [json.dumps({"slates": slates[n : n + POST_SLATES]}).encode() for n in starts]
    start = time.perf_counter()
    assert all(live.post(body).applied for body in bodies)
    return time.perf_counter() - start


def time_command(project, url, slates):
    keys = ("slate_id", "user_id")
    rows = [
        {key: slate[key] for key in keys}
        | {
            "item_id": item["item_id"],
            "clicked": item["outcomes"]["click"],
            "shown_at": int(time.time()),
        }
        for slate in slates
        for item in slate["items"]
    ]
    pq.write_table(pa.Table.from_pylist(rows), project.root / "new.parquet")
    command = [sys.executable, "-m", "slaterank", "feedback", "new.parquet"]
    start = time.perf_counter()
    subprocess.run(
        command, cwd=project.root, env=os.environ | {"SLATERANK_REDIS_URL": url}, check=True
    )
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--impressions", type=int, default=200_000, help="for each bulk path")
    parser.add_argument("--scratch", type=Path, help="a folder on disk for the project")
    arguments = parser.parse_args()
    count = arguments.impressions // SLATE_ITEMS

    with project_and_redis(arguments.users, arguments.scratch) as (project, url):
        snapshot = Snapshot(project.root)
        materialize(project, snapshot, url)
        with LiveFeedback(project, url) as live:
            online = OnlineFeatures(snapshot.queries.of, url, 1)
            clicks = list(time_clicks(live, online, new_slates(project, CLICKS, "c")))
            posts = time_posts(live, new_slates(project, count, "p"))
        command = time_command(project, url, new_slates(project, count, "f"))

    p50, p99 = np.percentile(clicks, [50, 99]) * 1e3
    print(f"| {arguments.users:,} simulated users | |\n|---|---|")
    print(f"| a slate with a click, until it is read back | p50 {p50:.0f} ms, p99 {p99:.0f} ms |")
    for name, seconds in (
        (f"posts of {POST_SLATES:,} slates", posts),
        ("`slaterank feedback`", command),
    ):
        print(f"| {name} | {count * SLATE_ITEMS / seconds:,.0f} impressions/s |")


if __name__ == "__main__":
    main()
