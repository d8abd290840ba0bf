"""How features and outcomes have moved between the training period and the latest one."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import Feature, Schema
from slaterank.database import identifier, scan
from slaterank.evaluation import pages
from slaterank.evaluation.data_records import DataSummary
from slaterank.evaluation.metrics import Array
from slaterank.project import Project

LATEST_SHARE = 0.1
SAMPLE_ROWS = 500_000
NUMBER_BINS = 10
CATEGORY_BINS = 50  # the rarest values share the last
MODERATE, LARGE = 0.1, 0.25  # the customary thresholds of the stability index


@dataclass(frozen=True)
class Shift:
    name: str
    role: str  # "outcome", "user", "item" or "context"
    statistic: str  # the mean, or the share of the value that moved most
    before: str
    after: str
    index: float

    @property
    def size(self) -> str:
        return "large" if self.index >= LARGE else "moderate" if self.index >= MODERATE else "small"


@dataclass(frozen=True)
class Drift:
    latest_from: datetime  # in UTC
    shifts: list[Shift]  # none for a column that lacks rows in one of the periods


def measure_drift(
    db: DuckDBPyConnection, project: Project, schema: Schema, summary: DataSummary
) -> Drift:
    """Compare the latest period with the part of the training period before it.

    Large logs are sampled by slate. History features are left out, since they grow by design.
    """
    slates, impressions = (
        scan(*sorted(folder.glob("part-*.parquet")))
        for folder in (project.joined_slates, project.joined_impressions)
    )
    [(times,)] = db.sql(
        f"SELECT quantile_disc(shown_at::TIMESTAMP, [0, {1 - LATEST_SHARE}, 1]) FROM {slates}"
    ).fetchall()
    start = _latest_period_start(*times)
    periods = {"start": start, "trained": summary.splits[columns.TRAIN].last_shown}
    outcomes = [Feature(task, columns.label(task), "number") for task in schema.tasks]
    shifts = []
    for role, features in [("outcome", outcomes), *schema.attributes.items()]:
        if not features:
            continue
        names = ", ".join(identifier(feature.column) for feature in features)
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE periods AS
            SELECT shown_at >= $start AS "is latest", {names}
            FROM {impressions if role in ("outcome", "item") else slates}
            WHERE (shown_at >= $start OR shown_at <= $trained) AND hash(slate_id) % $stride = 0""",
            periods | {"stride": summary.impressions // SAMPLE_ROWS + 1},
        )
        shifts += [shift for feature in features if (shift := _shift(db, feature, role))]
    return Drift(start, shifts)


def stability_index(before: Array, after: Array) -> float:
    """The population stability index of two histograms, less what chance alone would give."""
    old, new = ((counts + 0.5) / (counts + 0.5).sum() for counts in (before, after))
    chance = (len(before) - 1) * (1 / before.sum() + 1 / after.sum())
    return max(float((new - old) @ np.log(new / old) - chance), 0)


def _latest_period_start(first: datetime, newest_share: datetime, last: datetime) -> datetime:
    """Whole days where the logs are long enough, so that the hour of day does not seem to drift."""
    days = timedelta(math.ceil((last - newest_share) / timedelta(1)))
    return last - days if last - first >= 2 * days else newest_share


def _shift(db: DuckDBPyConnection, feature: Feature, role: str) -> Shift | None:
    column = identifier(feature.column)
    value = f"unnest({column})" if feature.kind == "categories" else column
    counted = db.sql(f"""
        SELECT value, count(*) FILTER (NOT latest), count(*) FILTER (latest)
        FROM (SELECT "is latest" AS latest, {value} AS value FROM periods)
        {"WHERE value IS NOT NULL" if role == "outcome" else ""} GROUP BY value ORDER BY value
    """).to_arrow_table()
    values, *histograms = (column.to_numpy() for column in counted.columns)
    counts = np.stack(histograms)  # [period, value]
    if not counts.any(axis=1).all():
        return None
    compare = _compare_numbers if feature.kind == "number" else _compare_categories
    bins, statistic, (before, after) = compare(values, counts)
    _, bins = np.unique(bins, return_inverse=True)
    index = stability_index(*(np.bincount(bins, period) for period in counts))
    return Shift(feature.name, role, statistic, before, after, index)


def _compare_numbers(values: Array, counts: Array) -> tuple[Array, str, list[str]]:
    """Bins of about equal size in the two periods together, and one more for missing values."""
    present = ~np.isnan(values)
    shares = (counts / counts.sum(axis=1, keepdims=True)).mean(axis=0)
    bins = np.where(present, (shares.cumsum() - shares / 2) * NUMBER_BINS // 1, -1)
    means = [
        np.average(values[present], weights=n) if n.any() else None for n in counts[:, present]
    ]
    return bins, "mean", [pages.number(mean) for mean in means]


def _compare_categories(values: Array, counts: Array) -> tuple[Array, str, list[str]]:
    shares = counts / counts.sum(axis=1, keepdims=True)
    places = np.argsort(np.argsort(-counts.sum(axis=0), kind="stable"))
    moved = np.abs(shares[1] - shares[0]).argmax()
    statistic = "share missing" if values[moved] is None else f"share of “{values[moved]}”"
    return (
        np.minimum(places, CATEGORY_BINS - 1),
        statistic,
        list(map(pages.share, shares[:, moved])),
    )
