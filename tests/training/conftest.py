"""Small synthetic data sets, made as arrays."""

import numpy as np
import pytest
import torch

from slaterank.features.builtin import Id
from slaterank.features.encoding import Encoder
from slaterank.features.kinds.category import Category
from slaterank.features.layout import Outcome
from slaterank.training.dataset import Dataset

USERS, ITEMS, CATEGORIES = 40, 60, 4
CLICK = Outcome("click", "binary", None, 1.0, 0.4, 0.4, 0.4, 0.5, [])


def crowded_feed(sizes, seed=0):
    """Items have an appeal of their own, which others of their category in the slate take away."""
    rng = np.random.default_rng(seed)
    sizes = np.asarray(sizes)
    slate = np.arange(len(sizes)).repeat(sizes)
    item = rng.integers(ITEMS, size=len(slate))
    category = item % CATEGORIES
    alike = np.zeros((len(sizes), CATEGORIES))
    np.add.at(alike, (slate, category), 1)
    crowding = alike[slate, category] - 1 - (sizes[slate] - 1) / CATEGORIES
    logit = np.linspace(-1.5, 1.5, ITEMS)[item] - 1.2 * crowding.clip(-3, 3)
    clicked = rng.random(len(slate)) < 1 / (1 + np.exp(-logit))
    ids = Id(column="item_id", unknown=1, vocabulary=[str(n) for n in range(ITEMS)])
    kinds = Category(column="kind", unknown=2 + ITEMS, vocabulary=ids.vocabulary[:CATEGORIES])
    users = Id(column="user_id", unknown=1, vocabulary=ids.vocabulary[:USERS])
    arrays = {
        "sizes": sizes,
        "user": 2 + rng.integers(USERS, size=(len(sizes), 1), dtype=np.int32),
        "user_floats": np.zeros((len(sizes), 0), np.float32),
        "slate_crosses": np.zeros((len(sizes), 0), np.float32),
        "recent": np.zeros((len(sizes), 0, 2), np.int32),
        "recent_outcomes": np.zeros((len(sizes), 0, 1), np.float32),
        "profile": kinds.unknown + np.arange(1 + CATEGORIES, dtype=np.int32)[:, None],
        "profile_floats": np.zeros((1 + CATEGORIES, 0), np.float32),
        "profile_row": 1 + category.astype(np.int32),
        "item": 2 + item.astype(np.int32)[:, None],
        "item_floats": np.zeros((len(item), 0), np.float32),
        "candidate": np.zeros((len(item), 0), np.int32),
        "candidate_floats": np.zeros((len(item), 0), np.float32),
        "crosses": np.zeros((len(item), 0), np.int8),
        "test_crosses": np.zeros((0, 0), np.float32),
        "task_split": np.zeros((len(item), 0), np.int8),
        "weight": np.ones(len(item), np.float32),
        "labels": clicked[:, None].astype(np.float32),
        "split": rng.choice(3, len(sizes), p=[0.7, 0.2, 0.1]).astype(np.int8)[slate],
    }
    encoder = Encoder([users], [ids, kinds], [], 1, 1, 0, [CLICK])
    return Dataset(encoder, **{name: torch.from_numpy(array) for name, array in arrays.items()})


@pytest.fixture(scope="session")
def make_feed():
    return crowded_feed


@pytest.fixture(scope="session")
def feed():
    return crowded_feed([6] * 2000)


@pytest.fixture(scope="session")
def feed_folder(feed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    feed.encoder.save(folder)
    for name, array in vars(feed).items():
        if name != "encoder":
            np.save(folder / f"{name}.npy", array.numpy())
    return folder


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
