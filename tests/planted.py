"""A simulated shop in which two things make a click: the brand `b0`, and a discount."""

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from slaterank.folder import Project

ITEMS, USERS, SLATES, SIZE = 240, 150, 4000, 8


def catalogue():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "item_id": [f"i{n}" for n in range(ITEMS)],
            "brand": [f"b{n % 6}" for n in range(ITEMS)],
            "tags": [list(rng.choice([*"wxyz"], n % 3, replace=False)) for n in range(ITEMS)],
            "price": np.where(np.arange(ITEMS) % 20, rng.lognormal(3, 0.8, ITEMS).round(), np.nan),
            "in_stock": rng.random(ITEMS) < 0.8,
        }
    )


def offered(rng, size):
    """What a retriever hands over."""
    items = rng.choice(ITEMS, size, replace=False)
    discounts = np.where(rng.random(size) < 0.15, 30, 0)
    return items, {"discount": discounts, "shipping": rng.lognormal(1, 0.5, size).round(2)}


def chance(items, sent):
    return 1 / (1 + np.exp(2.5 - 2 * (items % 6 == 0) - sent["discount"] / 15))


def write(folder):
    rng, slates = np.random.default_rng(1), []
    for slate in range(SLATES):
        items, sent = offered(rng, SIZE)
        keys = {"slate_id": slate, "user_id": f"u{rng.integers(USERS)}", "item_id": items}
        keys |= {"shown_at": 1_700_000_000 + 600 * slate, "device": rng.choice(["phone", "desk"])}
        clicked = rng.random(SIZE) < chance(items, sent)
        bought = clicked & (rng.random(SIZE) < 0.3)
        slates.append(pd.DataFrame(keys | sent | {"clicked": clicked, "bought": bought}))
    shown = pd.concat(slates)
    shown.assign(item_id="i" + shown.item_id.astype(str)).to_parquet(folder / "impressions.parquet")
    catalogue().to_parquet(folder / "items.parquet")
    users = {"user_id": [f"u{n}" for n in range(USERS)], "region": rng.choice([*"NS"], USERS)}
    pd.DataFrame(users).to_parquet(folder / "users.parquet")


@pytest.fixture(scope="session")
def planted(make_project, tmp_path_factory, worker_id):
    """After all its stages, with the re-ranker. Tests share it: copy it to change it."""
    base = tmp_path_factory.getbasetemp()
    link = (base if worker_id == "master" else base.parent) / "planted"
    with FileLock(link.with_suffix(".lock")):
        if not link.exists():
            write(logs := tmp_path_factory.mktemp("logs"))
            data = {t: str(logs / f"{t}.parquet") for t in ("impressions", "users", "items")}
            features = {
                "user": {"region": "category"},
                "item": {"brand": "category", "tags": "categories", "price": "number"},
                "context": {"device": "category"},
                "candidate": {"discount": "number", "shipping": "number"},
                "rules_only": {"in_stock": "category"},
            }
            tasks = {
                "click": {"column": "clicked", "kind": "binary"},
                "buy": {"column": "bought", "kind": "binary", "given": "click"},
            }
            model = {"rerank": {"enabled": True}}
            link.symlink_to(
                make_project(data=data, features=features, tasks=tasks, model=model).root
            )
    return Project(link.resolve())
