"""The recommender that wrote the logs: a rough retrieval step, then a noisy ranking."""

import numpy as np

from slaterank.simulation.behaviour import TASTE, attraction
from slaterank.simulation.visits import Visits
from slaterank.simulation.world import Array, World

POOL = 200
CANDIDATES = 80
SLATE_SIZE = 10
RETRIEVAL_NOISE = 4.0  # the width of a uniform error, in log odds
RANKING_NOISE = 1.0  # the standard deviation of a normal one


def retrieve(world: World, visits: Visits, rng: np.random.Generator) -> Array:
    """Distinct published articles for each visit, leaning to its reader's topics, newest first."""
    pool = _recent_sample(world, visits, rng)
    interest = TASTE * world.readers.taste(visits.reader, visits.time) @ world.topics.T
    scores = np.take_along_axis(interest, world.articles.topic[pool], axis=1)
    scores += RETRIEVAL_NOISE * rng.random(pool.shape, np.float32)
    best = np.argsort(-scores, axis=1)[:, :CANDIDATES]
    return np.take_along_axis(pool, np.sort(best, axis=1), axis=1)


def logged_slates(
    world: World, visits: Visits, candidates: Array, rng: np.random.Generator
) -> Array:
    """The top of a ranking that judges each article alone, and with an error."""
    scores = attraction(world, visits, candidates)
    scores += RANKING_NOISE * rng.standard_normal(candidates.shape, np.float32)
    return np.take_along_axis(candidates, np.argsort(-scores, axis=1)[:, :SLATE_SIZE], axis=1)


def _recent_sample(world: World, visits: Visits, rng: np.random.Generator) -> Array:
    """One article from each of up to `POOL` bands of age, which widen towards the oldest."""
    published = np.searchsorted(world.articles.published, visits.time)[:, None]
    size = min(POOL, int(np.searchsorted(world.articles.published, 0)))
    edges = np.arange(size + 1) + ((published - size) * np.linspace(0, 1, size + 1) ** 3).astype(
        int
    )
    within = (np.diff(edges) * rng.random((len(visits), size))).astype(int)
    return np.asarray(published - 1 - edges[:, :-1] - within)
