"""A small simulated shop that has every kind of feature, visitors, weights and a funnel."""

import time

import numpy as np
import pandas as pd
import pytest

from slaterank.config import load_params
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project

COLOURS, THINGS = ["red", "blue", "绿色", "grün"], ["shoes", "hats", "mugs", "bags"]
ITEMS, SLATES, SIZE = 600, 1500, 6
EVERY_KIND = {
    "group": "category",
    "tags": "categories",
    "amount": "number",
    "words": "text",
    "photo": "vector",
    "since": "time",
}
SETTINGS = {
    "data": {
        "impressions": "shown.parquet",
        "users": "users.parquet",
        "items": "items.parquet",
        "columns": {"session": "session_id"},
    },
    "features": {
        side: {f"{side}_{name}": kind for name, kind in EVERY_KIND.items()}
        for side in ("user", "item", "context", "candidate")
    },
    "tasks": {
        "click": {"column": "click", "kind": "binary"},
        "cart": {"column": "cart", "kind": "binary", "given": "click"},
        "buy": {"column": "buy", "kind": "binary", "given": "cart"},
        "paid": {"column": "paid", "kind": "regression", "given": "buy"},
    },
    "split": {"by": "column", "column": "split"},
    "model": {"method": "baseline", "hidden": [32, 16], "epochs": 3},
    "tune.trials": 0,
    "model.trains_through": "valid",  # so the model that is served is the one that is reported
}


def every_kind(rng, side, rows):
    """A tenth of the values are missing."""
    values = {
        "group": rng.choice([*"abc"], rows),
        "tags": [list(rng.choice([*"tuvw"], rng.integers(3))) for _ in range(rows)],
        "amount": rng.normal(size=rows),
        "words": [f"{rng.choice(COLOURS)} {rng.choice(THINGS)}" for _ in range(rows)],
        "photo": list(rng.normal(size=(rows, 4)).astype(np.float32)),
        "since": pd.to_datetime(rng.integers(1.5e9, 1.7e9, rows), unit="s", utc=True),
    }
    frame = pd.DataFrame(values)
    return frame.where(rng.random(frame.shape) > 0.1).add_prefix(f"{side}_")


def write_shop(folder):
    """The test slates are one for each of 60 people, a minute ago, and two hours after all others
    but the visitors'. So a store that is filled without them has what they were shown with."""
    rng, now = np.random.default_rng(0), int(time.time())
    users = every_kind(rng, "user", 100).assign(user_id=[f"u{n}" for n in range(100)])
    items = every_kind(rng, "item", ITEMS).assign(item_id=[f"i{n}" for n in range(ITEMS)])
    people = np.append(rng.integers(130, size=SLATES - 60), np.arange(80, 140))
    seconds = np.sort(now - 7200 - rng.integers(20 * 86_400, size=SLATES))
    seconds[-60:] = now - 60
    slates = every_kind(rng, "context", SLATES).assign(
        slate_id=[f"s{n}" for n in range(SLATES)],
        user_id=[f"u{n}" if n < 100 else None for n in people],
        session_id=[f"v{n}" if n < 120 else None for n in people],
        shown_at=seconds,
        split=np.repeat(["train", "valid", "test"], [SLATES - 360, 300, 60]),
    )
    chosen = np.concatenate([rng.choice(ITEMS, SIZE, replace=False) for _ in range(SLATES)])
    shown = slates.loc[slates.index.repeat(SIZE)].reset_index(drop=True)
    shown = shown.join(every_kind(rng, "candidate", len(shown))).assign(
        item_id=items.item_id[chosen].to_numpy(), position=np.tile(np.arange(SIZE), SLATES)
    )
    pairs = zip(shown.context_words.fillna("?"), items.item_words[chosen].fillna("!"), strict=True)
    matches = np.array([len(set(one.split()) & set(other.split())) for one, other in pairs])
    logits = 2 * matches + shown.candidate_amount.fillna(0) - 2.5
    shown["click"] = rng.random(len(shown)) < 1 / (1 + np.exp(-logits))
    shown["cart"] = shown.click & (rng.random(len(shown)) < 0.4)
    shown["buy"] = shown.cart & (rng.random(len(shown)) < 0.02)
    shown["paid"] = np.where(shown.buy, rng.uniform(5, 50, len(shown)), np.nan)
    for name, frame in {"users": users, "items": items, "shown": shown}.items():
        frame.to_parquet(folder / f"{name}.parquet")


def run_stages(project, last="package"):
    stages = list(Stage)
    for stage in stages[: stages.index(last) + 1]:
        stage.run(project, load_params(project.params_file))
    return project


@pytest.fixture(scope="session")
def make_shop(tmp_path_factory):
    def make(last="package", edit=lambda shown: shown, **settings):
        text = replace_keys(replace_keys(preset_text("news"), SETTINGS), settings)
        project = create_project(tmp_path_factory.mktemp("shop"), text)
        write_shop(project.root)
        edit(pd.read_parquet(logs := project.root / "shown.parquet")).to_parquet(logs)
        return run_stages(project, last)

    return make


@pytest.fixture(scope="session")
def shop(make_shop):
    return make_shop()
