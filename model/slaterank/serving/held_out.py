"""The latest slates of the test split, with the features that they were shown with."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import SIDES, Schema
from slaterank.database import connect, parts, scan
from slaterank.errors import SlaterankError
from slaterank.evaluation.intervals import number_users
from slaterank.features.encoding import values_of
from slaterank.folder import Project
from slaterank.metrics import Array
from slaterank.ranking.model import Predicted, SavedModel
from slaterank.training.dataset_files import dataset_schema

SLATES = 5000
ABSURD = 1000  # times the median size of an outcome


@dataclass(frozen=True)
class HeldOut:
    schema: Schema
    slates: pa.Table  # with how many `gate rows` each has
    rows: pa.Table  # in the order of the slates

    @classmethod
    def load(cls, project: Project) -> Self:
        schema = dataset_schema(project)
        files = parts(project.joined_slates), parts(project.joined_impressions)
        if not (schema and all(files)):
            raise SlaterankError(
                "artifacts/dataset is missing or half written, so there are no held-out slates to "
                "judge the new model on: run `dvc repro`, or deploy with `--force`."
            )
        slates, impressions = (scan(*found) for found in files)
        tested = f"(FROM {impressions} WHERE split = '{columns.TEST}')"
        with connect(project.state) as db:
            db.execute(f"""
                CREATE TABLE chosen AS SELECT slate_id, count(*) AS "gate rows" FROM {tested}
                GROUP BY slate_id ORDER BY max(shown_at) DESC, slate_id LIMIT {SLATES}
            """)
            queries = (
                f"FROM {slates} JOIN chosen USING (slate_id) ORDER BY slate_id",
                f"""FROM {tested} SEMI JOIN chosen USING (slate_id) LEFT JOIN (
                    SELECT * EXCLUDE (item_id), file_row_number + 1 AS {columns.ITEM_ROW}
                    FROM {scan(project.joined_items)}
                ) USING ({columns.ITEM_ROW}) ORDER BY slate_id, position""",
            )
            return cls(schema, *(db.sql(query).to_arrow_table() for query in queries))

    def tasks_of(self, model: SavedModel) -> list[str]:
        """Those that mean to the model what they mean here."""
        return [t for t in model.tasks if _meaning(model.schema, t) == _meaning(self.schema, t)]

    def users(self) -> Array:
        """[rows]"""
        return number_users(*(self.rows[key].to_numpy() for key in (columns.USER, columns.SLATE)))

    def outcomes(self, task: str) -> Array:
        """[rows]; NaN where not observed. An absurd one is capped, lest it drown the others."""
        found: Array = self.rows[columns.label(task)].to_numpy().astype(np.float64)
        sizes = np.abs(found[np.abs(found) > 0])
        most = ABSURD * float(np.median(sizes)) if len(sizes) else 0
        return found.clip(-most, most)

    def predict(self, model: SavedModel) -> Predicted:
        """A feature that the project has dropped, or holds as another kind, is unknown to it."""
        held, read = self.schema.attributes, model.schema.attributes
        changed = {f.column for side in SIDES for f in held[side] if f not in read[side]}
        slates, rows = (
            table.drop_columns(changed.intersection(table.column_names))
            for table in (self.slates, self.rows)
        )
        states = model.item_states(rows)
        offered = {f.column: values_of(rows, f.column) for f in read["candidate"]}
        times = values_of(slates, columns.SHOWN_AT)
        users = [u | {columns.SHOWN_AT: t} for u, t in zip(slates.to_pylist(), times, strict=True)]
        spans = pairwise(np.cumsum([0, *slates["gate rows"].to_pylist()]))
        each = (
            model.predict(user, states[start:end], {n: v[start:end] for n, v in offered.items()})
            for user, (start, end) in zip(users, spans, strict=True)
        )
        return Predicted(*map(np.concatenate, zip(*each, strict=True)))


def _meaning(schema: Schema, name: str) -> tuple[object, ...]:
    task = schema.tasks.get(name)
    return (task.kind, task.threshold, task.given) if task else ()
