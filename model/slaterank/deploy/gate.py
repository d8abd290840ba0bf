"""The deploy gate: two models on the same held-out slates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slaterank import columns
from slaterank.config.schema import SIDES, Schema
from slaterank.database import connect, scan
from slaterank.errors import SlaterankError
from slaterank.evaluation.metrics import auc, mae
from slaterank.features.parts import parts
from slaterank.features.snapshot import Snapshot
from slaterank.project import Project
from slaterank.ranking.model import SavedModel

SLATES = 5000
RESAMPLES = 200


@dataclass(frozen=True)
class Comparison:
    task: str
    metric: str
    slates: int
    live: float
    new: float
    best_gain: float  # the top of the 95% interval of what the new model gains

    def clearly_worse(self, tolerance: float) -> bool:
        loss = (self.live - self.new) / self.live * (1 if self.metric == "AUC" else -1)
        return loss > tolerance and self.best_gain < 0

    def __str__(self) -> str:
        return (
            f"{self.task} {self.metric} {self.new:.4f} against the live {self.live:.4f}, "
            f"on {self.slates:,} held-out slates"
        )


def pass_gate(project: Project, live: SavedModel, new: SavedModel, tolerance: float) -> str:
    """Say how the new model compares, or refuse it."""
    comparison = compare(project, live, new)
    if comparison is None:
        return "The new model shares no task with the live one, so the two were not compared."
    if comparison.clearly_worse(tolerance):
        raise SlaterankError(
            f"The new model is clearly worse ({comparison}); `--force` deploys it anyway."
        )
    return f"The new model passes: {comparison}."


def compare(project: Project, live: SavedModel, new: SavedModel) -> Comparison | None:
    """Compare on the first task that both predict alike, or return None if there is none.

    The slates are the latest of the test split, with the features that they were shown with.
    The interval comes from resampling slates, in pairs.
    """
    schema = Snapshot(project.root).queries.of
    shared = (t for t in new.tasks if _meaning(live.schema, t) == _meaning(schema, t) != ())
    if (task := next(shared, None)) is None:
        return None
    slates, rows = _held_out(project, task)
    ends = np.cumsum([0, *slates["gate rows"].to_pylist()])
    labels = rows[columns.label(task)].to_numpy()
    before, after = (
        np.concatenate(list(_predict(model, schema, task, slates, rows, ends)))
        for model in (live, new)
    )
    metric, sign = (auc, 1) if schema.tasks[task].kind == "binary" else (mae, -1)
    slate_of_row = np.repeat(np.arange(len(slates)), np.diff(ends))
    gains = []
    for counts in np.random.default_rng(0).poisson(1, (RESAMPLES, len(slates))):
        at = np.repeat(np.arange(len(rows)), counts[slate_of_row])
        gains.append(sign * (metric(labels[at], after[at]) - metric(labels[at], before[at])))
    scores = metric(labels, before), metric(labels, after)
    best_gain = float(np.nanquantile(gains, 0.975))
    return Comparison(task, metric.__name__.upper(), len(slates), *scores, best_gain)


def _meaning(schema: Schema, name: str) -> tuple[object, ...]:
    task = schema.tasks.get(name)
    return (task.kind, task.threshold, task.given) if task else ()


def _held_out(project: Project, task: str) -> tuple[pa.Table, pa.Table]:
    """The slates, with how many `gate rows` each has, and those rows, in one order."""
    files = parts(project.joined_slates), parts(project.joined_impressions)
    if not all(files):
        raise SlaterankError(
            "There are no held-out slates to compare the models on: run `dvc repro`, "
            "or deploy with `--force`."
        )
    slates, impressions = (scan(*found) for found in files)
    tested = f"(FROM {impressions} WHERE split = 'test' AND {columns.label(task)} IS NOT NULL)"
    with connect(project.state) as db:
        db.execute(f"""
            CREATE TABLE chosen AS SELECT slate_id, count(*) AS "gate rows" FROM {tested}
            GROUP BY slate_id ORDER BY max(shown_at) DESC, slate_id LIMIT {SLATES}
        """)
        return (
            db.sql(
                f"FROM {slates} JOIN chosen USING (slate_id) ORDER BY slate_id"
            ).to_arrow_table(),
            db.sql(
                f"FROM {tested} SEMI JOIN chosen USING (slate_id) ORDER BY slate_id, position"
            ).to_arrow_table(),
        )


def _predict(
    model: SavedModel,
    schema: Schema,
    task: str,
    slates: pa.Table,
    rows: pa.Table,
    ends: NDArray[np.intp],
) -> Iterator[NDArray[np.float32]]:
    """A feature that the project has dropped, or holds as another kind, is unknown to `model`."""
    changed = {
        f.column for s in SIDES for f in schema.attributes[s] if f not in model.schema.attributes[s]
    }
    slates, rows = (t.drop_columns(changed.intersection(t.column_names)) for t in (slates, rows))
    states = model.item_states(rows)
    for user, (start, end) in zip(slates.to_pylist(), pairwise(ends), strict=True):
        yield model.predict(user, states[start:end]).predictions[:, model.tasks.index(task)]
