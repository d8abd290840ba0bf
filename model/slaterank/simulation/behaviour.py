"""What a reader does with a slate. Arrays of articles are [visits, slots]."""

from dataclasses import dataclass

import numpy as np

from slaterank.simulation.visits import Visits
from slaterank.simulation.world import Array, World

# Terms of the log odds that a reader opens an article that they have noticed.
BASE = -3.3
TASTE = 3.0
FRESHNESS = 0.5  # when just published; it fades within a day or two
TREND = 0.3
CROWDING = 0.4
COMPETITION = 0.4
DAYPART_MOOD = np.array([-0.2, 0.0, -0.1, 0.2])

TREND_DAYS = 12
REACH = 0.7  # an article's influence on another falls to this with each slot between them
POSITION_DECAY = np.array([0.4, 0.35, 0.25])  # by device: a small screen shows fewer slots
WORDS_PER_SECOND = 4
READING_SPREAD = 0.5  # of the logarithm of watch time


@dataclass(frozen=True)
class Outcomes:
    clicked: Array
    watch_s: Array  # NaN without a click
    click_chance: Array
    mean_watch_s: Array  # given a click


def play(world: World, visits: Visits, slates: Array, rng: np.random.Generator) -> Outcomes:
    """Show each visit its slate, which may be any articles in any order, and of any one length."""
    chance, watch_s = click_chance(world, visits, slates), mean_watch_s(world, visits, slates)
    clicked = rng.random(slates.shape) < chance
    luck = rng.lognormal(-(READING_SPREAD**2) / 2, READING_SPREAD, slates.shape)
    return Outcomes(clicked, np.where(clicked, watch_s * luck, np.nan), chance, watch_s)


def click_chance(world: World, visits: Visits, slates: Array) -> Array:
    position = np.arange(slates.shape[1])
    distance = np.abs(position - position[:, None])
    nearness = np.where(distance > 0, REACH ** (distance - 1.0), 0).astype(np.float32)
    content = world.articles.content[slates]
    likeness = np.maximum(content @ content.transpose(0, 2, 1), 0) ** 2
    crowding = (likeness * nearness).sum(axis=2)

    own = attraction(world, visits, slates)
    competition = np.log1p(np.exp(own - TASTE) @ nearness)
    mood = world.readers.eagerness[visits.reader] + DAYPART_MOOD[visits.daypart]
    log_odds = BASE + mood[:, None] + own - CROWDING * crowding - COMPETITION * competition
    noticed = (position + 1.0) ** -POSITION_DECAY[visits.device, None]
    return np.asarray(noticed * _sigmoid(log_odds))


def attraction(world: World, visits: Visits, articles: Array) -> Array:
    """How much each article draws this reader now, whatever stands beside it."""
    time = visits.time[:, None].astype(np.float32)
    age = np.maximum(time - world.articles.published[articles], 0, dtype=np.float32)
    phase = world.topic_phase[world.articles.topic[articles]]
    topical = FRESHNESS * np.exp(-age) + TREND * np.sin(phase + 2 * np.pi / TREND_DAYS * time)
    personal = TASTE * affinity(world, visits, articles)
    return np.asarray(personal + world.articles.appeal[articles] + topical)


def mean_watch_s(world: World, visits: Visits, articles: Array) -> Array:
    interest = 1.5 * affinity(world, visits, articles) + world.articles.depth[articles]
    share_read = _sigmoid(interest + world.readers.patience[visits.reader, None] - 1.5)
    return np.asarray(share_read * world.articles.length_words[articles] / WORDS_PER_SECOND)


def affinity(world: World, visits: Visits, articles: Array) -> Array:
    """The cosine of the reader's present taste and each article's content."""
    taste = world.readers.taste(visits.reader, visits.time)
    return np.asarray(world.articles.content.take(articles, axis=0) @ taste[:, :, None])[:, :, 0]


def _sigmoid(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-log_odds)))
