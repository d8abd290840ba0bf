"""The readers and articles of the simulated feed, with all that its logs do not show.

Time is counted in days from the first logged midnight. Readers and articles are row numbers.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slaterank.config.news import News

Array = NDArray[Any]

LOGGED_DAYS = range(9)
LATER_DAYS = range(9, 16)

CATEGORIES = (
    *("sport", "politics", "entertainment", "world", "business", "technology"),
    *("health", "lifestyle", "science", "travel", "food", "culture"),
)
AGE_BANDS = ("18-24", "25-34", "35-44", "45-54", "55-64", "65+")
REGIONS = ("north", "south", "east", "west", "central")
TOPICS_PER_CATEGORY = 4
TOPICS = len(CATEGORIES) * TOPICS_PER_CATEGORY
PUBLISHERS = 30
DIMENSIONS = 16  # of the space in which tastes and articles lie

NEWCOMERS_PER_DAY = 0.025  # as a share of the logged readers
DRIFT_PER_DAY = 0.04  # of the way from a reader's early taste to their late one


@dataclass(frozen=True)
class Readers:
    joined: Array  # the first day on which they may visit, ascending
    age_band: Array
    region: Array
    tenure_days: Array  # when the logs begin
    device: Array  # the usual one
    activity: Array  # visits, relative to others
    eagerness: Array  # to open anything, in log odds
    patience: Array  # to read on, in log odds
    early_taste: Array  # [readers, DIMENSIONS]
    late_taste: Array

    def taste(self, readers: Array, time: Array) -> Array:
        drift = (DRIFT_PER_DAY * time[:, None]).astype(np.float32)
        return _unit((1 - drift) * self.early_taste[readers] + drift * self.late_taste[readers])


@dataclass(frozen=True)
class Articles:
    published: Array  # ascending
    topic: Array
    side_topic: Array
    publisher: Array
    length_words: Array
    appeal: Array  # of the headline, in log odds
    depth: Array  # how well the text holds a reader, in log odds
    content: Array  # [articles, DIMENSIONS], of unit length

    @property
    def category(self) -> Array:
        return self.topic // TOPICS_PER_CATEGORY


@dataclass(frozen=True)
class World:
    """Everyone who joins and everything that is published up to the last of `LATER_DAYS`."""

    news: News
    topics: Array  # [TOPICS, DIMENSIONS], of unit length
    topic_phase: Array  # where each topic is in its cycle of being in the news
    readers: Readers
    articles: Articles

    @classmethod
    def create(cls, news: News) -> Self:
        topic_rng, reader_rng, article_rng = np.random.default_rng([news.seed, 0]).spawn(3)
        categories = _directions(topic_rng, len(CATEGORIES)).repeat(TOPICS_PER_CATEGORY, axis=0)
        topics = _unit(categories + 0.7 * _directions(topic_rng, TOPICS))
        phase = topic_rng.uniform(0, 2 * np.pi, TOPICS).astype(np.float32)
        articles = _articles(article_rng, news.items or max(news.users // 2, 200), topics)
        return cls(news, topics, phase, _readers(reader_rng, news.users, topics), articles)


def _readers(rng: np.random.Generator, logged: int, topics: Array) -> Readers:
    arrivals = np.full(LATER_DAYS.stop, round(logged * NEWCOMERS_PER_DAY))
    arrivals[0] = logged - arrivals[1 : LOGGED_DAYS.stop].sum()
    joined = np.arange(LATER_DAYS.stop).repeat(arrivals)
    size = len(joined)
    age_band = rng.choice(len(AGE_BANDS), size, p=[0.14, 0.24, 0.22, 0.18, 0.13, 0.09])
    region = rng.integers(len(REGIONS), size=size)
    tenure_days = np.where(joined > 0, 0, np.ceil(rng.exponential(300, size))).astype(np.int32)
    peers = 0.6 * _directions(rng, len(AGE_BANDS))[age_band]
    peers += 0.3 * _directions(rng, len(REGIONS))[region]

    def taste() -> Array:
        favourites = (weight * topics[_topics(rng, size)] for weight in (1.0, 0.7, 0.5))
        return _unit(sum(favourites, peers))

    return Readers(
        joined=joined,
        age_band=age_band,
        region=region,
        tenure_days=tenure_days,
        device=rng.choice(3, size, p=[0.7, 0.1, 0.2]),
        activity=rng.lognormal(0, 0.7, size),
        eagerness=_normal(rng, 0.08 * (np.log1p(tenure_days) - 4), 0.9),
        patience=_normal(rng, 0.1 * (age_band - 2), 0.5),
        early_taste=taste(),
        late_taste=taste(),
    )


def _articles(rng: np.random.Generator, logged: int, topics: Array) -> Articles:
    """Half of the logged articles are older than the logs; the rest come at an even pace."""
    per_day = logged / (2 * len(LOGGED_DAYS))
    size = logged + round(per_day * len(LATER_DAYS))
    topic, side_topic = _topics(rng, size), _topics(rng, size)
    publisher = rng.choice(PUBLISHERS, size, p=_long_tail(PUBLISHERS))
    appeal, depth = rng.normal(0, 0.3, (2, PUBLISHERS))[:, publisher]
    return Articles(
        published=(np.arange(size) + 0.5) / per_day - len(LOGGED_DAYS),
        topic=topic,
        side_topic=side_topic,
        publisher=publisher,
        length_words=(80 + rng.lognormal(6, 0.6, size)).astype(np.int32),
        appeal=_normal(rng, appeal, 0.6),
        depth=_normal(rng, depth, 0.4),
        content=_unit(topics[topic] + 0.3 * topics[side_topic] + 0.4 * _directions(rng, size)),
    )


def _topics(rng: np.random.Generator, size: int) -> Array:
    category = rng.choice(len(CATEGORIES), size, p=_long_tail(len(CATEGORIES)))
    return category * TOPICS_PER_CATEGORY + rng.integers(TOPICS_PER_CATEGORY, size=size)


def _long_tail(size: int) -> Array:
    weights = 1 / np.arange(3, size + 3)
    return weights / float(weights.sum())


def _normal(rng: np.random.Generator, mean: Array, spread: float) -> Array:
    return rng.normal(mean, spread).astype(np.float32)


def _directions(rng: np.random.Generator, size: int) -> Array:
    return _unit(rng.standard_normal((size, DIMENSIONS), np.float32))


def _unit(vectors: Array) -> Array:
    lengths: Array = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / lengths
