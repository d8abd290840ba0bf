"""The model against each rival, on the same test rows, with paired intervals."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from slaterank import metrics
from slaterank.evaluation import intervals
from slaterank.evaluation.intervals import Accuracy, Estimate, Interval
from slaterank.metrics import Array


class Lead(NamedTuple):
    metric: str
    own: float
    rival: float
    lead: Interval


class Standing(NamedTuple):
    rows: int
    leads: list[Lead]  # over all rows and, if slates have an order to judge, within them


def standings(
    rows: dict[str, Array], rivals: Path, binary: bool, ordered: bool
) -> dict[str, Standing]:
    """`rows` are the model's. A rival is judged on those of them that it has a score for."""
    table = pq.ParquetFile(rivals).read()
    _, own, theirs = np.intersect1d(rows["row"], table["row"], True, return_indices=True)
    found = {}
    for name in table.column_names[1:]:
        scores = table[name].to_numpy().astype(np.float64)[theirs]
        at, scores = own[~np.isnan(scores)], scores[~np.isnan(scores)]
        labels, both, slates = rows["label"][at], (rows["model"][at], scores), rows["slate"][at]
        users = intervals.number_users(rows["user"][at], slates)
        pooled = (intervals.concordance(labels, each, users) for each in both)
        leads = [Accuracy("AUC" if binary else "concordance", *pooled)]
        if ordered:
            leads.append(Accuracy("NDCG", *(_ndcg(labels, each, slates, users) for each in both)))
        found[name] = Standing(
            len(at),
            [
                Lead(each.metric, each.own.value, each.rival.value, each.lead.interval())
                for each in leads
                if each is leads[0] or each.own.support
            ],
        )
    return found


def _ndcg(gains: Array, scores: Array, slates: Array, users: Array) -> Estimate:
    values, rows = metrics.ndcgs(gains, scores, slates)
    return intervals.ratio(values, np.ones(len(values)), users[rows])
