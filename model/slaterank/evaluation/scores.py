"""The test metrics of each task, beside those of a predictor that needs no model."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from duckdb import DuckDBPyConnection

from slaterank import columns, metrics
from slaterank.config.schema import Task
from slaterank.database import identifier, scan
from slaterank.evaluation import intervals
from slaterank.evaluation.intervals import Interval
from slaterank.evaluation.standings import Standing, standings
from slaterank.metrics import Array, Calibration

Scores = dict[str, float]

PRIOR_ROWS = 20  # how many average rows an item's own are pooled with
DIGITS = 6


@dataclass(frozen=True)
class Segment:
    name: str
    rows: int
    model: float
    plain: float


@dataclass(frozen=True)
class TaskScores:
    main: str  # the metric that the task is judged by: "auc" or "mae"
    model: Scores
    plain: Scores  # of the item's smoothed training mean
    segments: list[Segment]  # by the main metric
    calibration: Calibration
    accuracy: Interval  # the model's main metric
    lead: Interval  # over the plain baseline; positive when better
    ratio: Interval | None  # predicted over observed; it says nothing of signed outcomes
    rivals: dict[str, Standing] = field(default_factory=dict)


def score_task(
    db: DuckDBPyConnection,
    predicted: Path,
    impressions: Path,
    name: str,
    task: Task,
    rivals: Path | None = None,
) -> TaskScores:
    """Score the rows of `predicted` whose outcome was observed, holding only numbers in memory."""
    label = identifier(columns.label(name))
    weight, logged = f"coalesce({columns.WEIGHT}, 1)", db.sql(f"FROM {scan(impressions)}").columns
    split = columns.split(name) if columns.split(name) in logged else columns.SPLIT
    rows = db.sql(f"""
        WITH items AS (
            SELECT item_id, sum({label} * {weight}) AS total,
                sum({weight}) FILTER ({label} IS NOT NULL) AS seen
            FROM {scan(impressions)} WHERE {split} = '{columns.TRAIN}' GROUP BY ALL
        ), overall AS (SELECT coalesce(sum(total) / nullif(sum(seen), 0), 0) AS mean FROM items)
        SELECT {label} AS label, {identifier(columns.prediction(name))} AS model,
            coalesce((total + {PRIOR_ROWS} * mean) / (seen + {PRIOR_ROWS}), mean) AS plain,
            hash(user_id) AS user, hash(slate_id) AS slate, known_user, known_item,
            {columns.WEIGHT} AS weight, row
        FROM (SELECT *, file_row_number FROM {scan(predicted)})
        LEFT JOIN items USING (item_id) CROSS JOIN overall
        WHERE isfinite({label}) ORDER BY file_row_number
    """).fetchnumpy()
    arrays = {key: np.asarray(values) for key, values in rows.items()}
    scores = _score(arrays, task)
    if rivals is None:
        return scores
    found = standings(arrays, rivals, task.kind == "binary", "ndcg" in scores.model)
    return replace(scores, rivals=found)


def _score(rows: dict[str, Array], task: Task) -> TaskScores:
    main, metric = ("auc", metrics.auc) if task.kind == "binary" else ("mae", metrics.mae)
    labels, model, plain = rows["label"], rows["model"], rows["plain"]
    masks = {
        "Known users": rows["known_user"],
        "New users": ~rows["known_user"],
        "Known items": rows["known_item"],
        "New items": ~rows["known_item"],
    }
    segments = [
        Segment(name, int(mask.sum()), *(metric(labels[mask], p[mask]) for p in (model, plain)))
        for name, mask in masks.items()
    ]
    both = _metrics(rows, model, task), _metrics(rows, plain, task)
    users = intervals.number_users(rows["user"], rows["slate"])
    found = intervals.accuracy(task.kind == "binary", labels, model, plain, users)
    weights = rows["weight"]
    ratio = intervals.calibration_ratio(labels * weights, model * weights, users)
    return TaskScores(
        main,
        *both,
        segments,
        metrics.calibration(labels, model, weights),
        accuracy=found.own.interval(),
        lead=found.lead.interval(),
        ratio=ratio if (labels >= 0).all() else None,
    )


def _metrics(rows: dict[str, Array], predictions: Array, task: Task) -> Scores:
    labels = rows["label"]
    calibration = metrics.calibration(labels, predictions, rows["weight"])
    if task.kind == "binary":
        grouped = metrics.gauc(labels, predictions, rows["user"])
        scores = {
            "auc": metrics.auc(labels, predictions),
            "gauc": grouped.value,
            "gauc_users": grouped.groups,
            "gauc_skipped": grouped.skipped,
            "logloss": metrics.log_loss(labels, predictions, rows["weight"]),
        }
    else:
        scores = {"mae": metrics.mae(labels, predictions)}
    if not task.given and (labels >= 0).all():
        scores["ndcg"] = metrics.ndcg(labels, predictions, rows["slate"])
    scores |= {"calibration": calibration.ratio, "ece": calibration.error, "rows": len(labels)}
    return {key: round(value, DIGITS) for key, value in scores.items()}
