"""How features and outcomes have moved between the training period and the latest one."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from duckdb import DuckDBPyConnection
from scipy.special import chdtr, chndtrinc

from slaterank import columns
from slaterank.config.schema import Feature, Schema
from slaterank.database import identifier, scan
from slaterank.evaluation import numbers
from slaterank.evaluation.intervals import ENOUGH_USERS, Interval, number_users, ratio
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.ingest.checks.records import DataSummary
from slaterank.metrics import Array

LATEST_SHARE = 0.1
SAMPLE_ROWS = 500_000
NUMBER_BINS = 10
CATEGORY_BINS = 50  # the rarest values share the last
MODERATE, LARGE = 0.1, 0.25  # the customary thresholds of the stability index


@dataclass(frozen=True)
class Shift:
    name: str
    role: str  # "outcome", "user", "item", "context" or "candidate"
    statistic: str  # the mean, or the share of the value that moved most
    before: str
    after: str
    index: Interval

    @property
    def size(self) -> str:
        if self.index.low >= MODERATE:
            return "large" if self.index.value >= LARGE else "moderate"
        return "small" if self.index.high < MODERATE else "unsure"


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
    profiles = f"""(SELECT * EXCLUDE (item_id), file_row_number + 1 AS {columns.ITEM_ROW}
        FROM {scan(project.joined_items)})"""
    sources = {"outcome": impressions, "candidate": impressions, "user": slates, "context": slates}
    sources["item"] = f"{impressions} LEFT JOIN {profiles} USING ({columns.ITEM_ROW})"
    shifts = []
    for role, features in [("outcome", outcomes), *schema.attributes.items()]:
        if not features:
            continue
        cells = {identifier(feature.column): KINDS[feature.kind] for feature in features}
        names = ", ".join(f"{kind.members(cell)} AS {cell}" for cell, kind in cells.items())
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE periods AS
            SELECT shown_at >= $start AS "is latest", user_id, slate_id, {names}
            FROM {sources[role]}
            WHERE (shown_at >= $start OR shown_at <= $trained) AND hash(slate_id) % $stride = 0""",
            periods | {"stride": summary.impressions // SAMPLE_ROWS + 1},
        )
        shifts += [shift for feature in features if (shift := _shift(db, feature, role))]
    return Drift(start, shifts)


def stability_index(bins: Array, latest: Array, users: Array) -> Interval:
    """The population stability index of two periods' rows, less what chance alone would give.

    Over the noise in one bin, the raw index is about a noncentral chi-square, which bounds it.
    """
    size = bins.max() + 1
    counts = np.stack([np.bincount(bins[period], minlength=size) for period in (~latest, latest)])
    old, new = (counts + 0.5) / (counts + 0.5).sum(axis=1, keepdims=True)
    raw, freedom = float((new - old) @ np.log(new / old)), max(size - 1, 1)

    def variance(held: Array) -> float:
        before, after = (ratio(held & period, period, users) for period in (~latest, latest))
        return (after - before).variance

    clustered = sum(variance(bins == n) / share for n, share in enumerate((old + new) / 2))
    noise = float(max(clustered / freedom, (1 / counts.sum(axis=1)).sum()))

    def bound(level: float) -> float:
        possible = chdtr(freedom, raw / noise) > level
        return noise * float(chndtrinc(raw / noise, freedom, level)) if possible else 0

    value = max(raw - freedom * noise, 0)
    high = max(bound(0.025), value + 4 * noise)  # a close match by luck proves no more than noise
    return Interval(value, bound(0.975), high)


def _latest_period_start(first: datetime, newest_share: datetime, last: datetime) -> datetime:
    """Whole days where the logs are long enough, so that the hour of day does not seem to drift."""
    days = timedelta(math.ceil((last - newest_share) / timedelta(1)))
    return last - days if last - first >= 2 * days else newest_share


def _shift(db: DuckDBPyConnection, feature: Feature, role: str) -> Shift | None:
    value = f"unnest({identifier(feature.column)})"
    rows = db.sql(f"""
        SELECT value, dense_rank() OVER (ORDER BY value) - 1, latest, hash(user_id), hash(slate_id)
        FROM (SELECT "is latest" AS latest, user_id, slate_id, {value} AS value FROM periods)
        {"WHERE value IS NOT NULL" if role == "outcome" else ""} ORDER BY ALL
    """).to_arrow_table()
    places, latest, *ids = (column.to_numpy() for column in rows.columns[1:])
    if latest.all() or not latest.any():
        return None
    values = rows["value"].take(np.unique(places, return_index=True)[1]).to_numpy()
    counts = np.stack([np.bincount(places, p) for p in (~latest, latest)])  # [period, value]
    compare = _compare_numbers if values.dtype.kind == "f" else _compare_categories
    bins, statistic, (before, after) = compare(values, counts)
    bins, users = np.unique(bins, return_inverse=True)[1][places], number_users(*ids)
    index = stability_index(bins, latest, users)
    telling = latest & (places != counts.sum(axis=0).argmax()) if role == "outcome" else latest
    if len(np.unique(users[telling])) < ENOUGH_USERS:
        index = index._replace(high=math.inf)
    return Shift(feature.name, role, statistic, before, after, index)


def _compare_numbers(values: Array, counts: Array) -> tuple[Array, str, list[str]]:
    """Bins of about equal size in the two periods together, and one more for missing values."""
    present = ~np.isnan(values)
    shares = (counts / counts.sum(axis=1, keepdims=True)).mean(axis=0)
    bins = np.where(present, (shares.cumsum() - shares / 2) * NUMBER_BINS // 1, -1)
    means = [
        np.average(values[present], weights=n) if n.any() else None for n in counts[:, present]
    ]
    return bins, "mean", [numbers.number(mean) for mean in means]


def _compare_categories(values: Array, counts: Array) -> tuple[Array, str, list[str]]:
    shares = counts / counts.sum(axis=1, keepdims=True)
    places = np.argsort(np.argsort(-counts.sum(axis=0), kind="stable"))
    moved = np.abs(shares[1] - shares[0]).argmax()
    statistic = "share missing" if values[moved] is None else f"share of “{values[moved]}”"
    return (
        np.minimum(places, CATEGORY_BINS - 1),
        statistic,
        list(map(numbers.share, shares[:, moved])),
    )
