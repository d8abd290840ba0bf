"""The simulated feed as the files that its team would have."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slaterank.config.news import News
from slaterank.simulation.behaviour import Outcomes, play
from slaterank.simulation.feed import logged_slates, retrieve
from slaterank.simulation.visits import DAYPARTS, DEVICES, Visits, schedule
from slaterank.simulation.world import (
    AGE_BANDS,
    CATEGORIES,
    LOGGED_DAYS,
    REGIONS,
    TOPICS_PER_CATEGORY,
    Array,
    World,
)

FIRST_MIDNIGHT = datetime(2025, 3, 3, tzinfo=UTC)
MICROSECONDS_PER_DAY = 86_400_000_000
VISITS_PER_PIECE = 5000
TAGS = tuple(f"{name}-{n + 1}" for name in CATEGORIES for n in range(TOPICS_PER_CATEGORY))


def write_logs(news: News, folder: Path) -> None:
    """Write `impressions.parquet`, `users.parquet` and `items.parquet` for the nine days."""
    world = World.create(news)
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(user_table(world, LOGGED_DAYS), folder / "users.parquet")
    pq.write_table(item_table(world, LOGGED_DAYS), folder / "items.parquet")
    pieces = logged_impressions(world, schedule(world, LOGGED_DAYS))
    first = next(pieces)
    with pq.ParquetWriter(folder / "impressions.parquet", first.schema) as writer:
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece)


def logged_impressions(world: World, visits: Visits) -> Iterator[pa.Table]:
    """These visits as the feed's own recommender serves them, in pieces."""
    for start in range(0, len(visits), VISITS_PER_PIECE):
        piece = visits[start : start + VISITS_PER_PIECE]
        rng = np.random.default_rng([world.news.seed, 2, int(piece.time[0]), piece.number[0]])
        slates = logged_slates(world, piece, retrieve(world, piece, rng), rng)
        yield impression_table(piece, slates, play(world, piece, slates, rng))


def impression_table(visits: Visits, slates: Array, outcomes: Outcomes) -> pa.Table:
    visit, position = np.indices(slates.shape).reshape(2, -1)
    elapsed = (visits.time * MICROSECONDS_PER_DAY).astype("timedelta64[us]")
    day, number = _numbered("s", visits.time.astype(int)), _numbered("", visits.number)
    return pa.table(
        {
            "slate_id": pc.binary_join_element_wise(day, number, "-").take(visit),
            "user_id": user_ids(visits.reader).take(visit),
            "item_id": item_ids(slates.ravel()),
            "shown_at": pc.add(pa.scalar(FIRST_MIDNIGHT), elapsed[visit]),
            "position": position.astype(np.int32),
            "device": pa.array(DEVICES).take(visits.device[visit]),
            "daypart": pa.array(DAYPARTS).take(visits.daypart[visit]),
            "clicked": outcomes.clicked.ravel().astype(np.int8),
            "watch_s": pa.array(outcomes.watch_s.ravel().round(1), from_pandas=True),
        }
    )


def user_table(world: World, days: range) -> pa.Table:
    """The readers who have joined by the end of these days."""
    readers = world.readers
    rows = np.flatnonzero(readers.joined < days.stop)
    return pa.table(
        {
            "user_id": user_ids(rows),
            "age_band": pa.array(AGE_BANDS).take(readers.age_band[rows]),
            "region": pa.array(REGIONS).take(readers.region[rows]),
            "tenure_days": readers.tenure_days[rows],
        }
    )


def item_table(world: World, days: range) -> pa.Table:
    """The articles that are published by the end of these days."""
    articles = world.articles
    rows = np.flatnonzero(articles.published < days.stop)
    topics = np.stack([articles.topic[rows], articles.side_topic[rows]], axis=1)
    distinct = np.diff(topics, prepend=-1) != 0
    offsets = np.concatenate([[0], distinct.sum(axis=1).cumsum()])
    return pa.table(
        {
            "item_id": item_ids(rows),
            "category": pa.array(CATEGORIES).take(articles.category[rows]),
            "publisher": _numbered("p", articles.publisher[rows]),
            "tags": pa.ListArray.from_arrays(offsets, pa.array(TAGS).take(topics[distinct])),
            "length_words": articles.length_words[rows],
        }
    )


def instant(time: float) -> datetime:
    return FIRST_MIDNIGHT + timedelta(days=time)


def user_ids(readers: Array) -> pa.Array:
    return _numbered("u", readers)


def item_ids(articles: Array) -> pa.Array:
    return _numbered("a", articles)


def _numbered(prefix: str, numbers: Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")
