"""The latest slates of the test split, with the features that they were shown with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import SIDES, Schema
from slaterank.database import connect, parts, scan
from slaterank.errors import SlaterankError
from slaterank.evaluation.intervals import number_users
from slaterank.features.encoding import values_of
from slaterank.features.past import Past
from slaterank.folder import Project
from slaterank.ingest.merging import HISTORY_ORDER
from slaterank.metrics import Array
from slaterank.ranking.model import Items, Predicted, SavedModel
from slaterank.store.past_slates import Pasts
from slaterank.store.training_set import dataset_schema

SLATES = 5000
ABSURD = 1000  # times the median size of an outcome


@dataclass(frozen=True)
class HeldOut:
    schema: Schema
    slates: pa.Table  # with how many `gate rows` each has
    rows: pa.Table  # in the order of the slates
    history: pa.Table  # of their users
    profiles: pa.Table  # of all items
    seen: Sequence[Mapping[str, float]]  # for each twin, the time of its last row of each task

    @classmethod
    def load(cls, project: Project, *seen: Mapping[str, float]) -> Self:
        schema = dataset_schema(project)
        files = parts(project.joined_slates), parts(project.joined_impressions)
        if not (schema and all(files)):
            raise SlaterankError(
                "artifacts/dataset is missing or half written, so there are no held-out slates to "
                "judge the new model on: run `dvc repro`, or deploy with `--force`."
            )
        slates, impressions = (scan(*found) for found in files)
        splits = [columns.SPLIT, *map(columns.split, schema.delayed)]
        tested = f"(FROM {impressions} WHERE '{columns.TEST}' IN ({', '.join(splits)}))"
        judged = [
            f"split = '{columns.TEST}'",
            *(
                f"{columns.split(task)} = '{columns.TEST}' AND {columns.label(task)} IS NOT NULL"
                for task in schema.delayed
            ),
        ]
        latest = " UNION ".join(
            f"""(SELECT slate_id FROM {impressions} WHERE {rows}
            GROUP BY slate_id ORDER BY max(shown_at) DESC, slate_id LIMIT {SLATES})"""
            for rows in judged
        )
        with connect(project.state) as db:
            db.execute(f"""
                CREATE TABLE chosen AS SELECT slate_id, count(*) AS "gate rows" FROM {tested}
                SEMI JOIN ({latest}) USING (slate_id) GROUP BY slate_id
            """)
            queries = (
                f"FROM {slates} JOIN chosen USING (slate_id) ORDER BY slate_id",
                f"""FROM {tested} SEMI JOIN chosen USING (slate_id) LEFT JOIN (
                    SELECT * EXCLUDE (item_id), file_row_number + 1 AS {columns.ITEM_ROW}
                    FROM {scan(project.joined_items)}
                ) USING ({columns.ITEM_ROW}) ORDER BY slate_id, position""",
                f"""FROM {scan(*parts(project.joined_history))} WHERE user_id IN (
                    SELECT user_id FROM {slates} SEMI JOIN chosen USING (slate_id)
                ) ORDER BY {HISTORY_ORDER}""",
                f"FROM {scan(project.joined_items)}",
            )
            tables = [db.sql(query).to_arrow_table() for query in queries]
        held = cls(schema, tables[0], tables[1], tables[2], tables[3], seen)
        if not held.are_tested().any():
            raise SlaterankError(
                "The live model has learnt from all that is now held out, so that cannot "
                "judge the new one: add newer logs and run `dvc repro`, or deploy with `--force`."
            )
        return held

    def tasks_of(self, model: SavedModel) -> list[str]:
        """Those that mean to the model what they mean here."""
        return [t for t in model.tasks if _meaning(model.schema, t) == _meaning(self.schema, t)]

    def users(self) -> Array:
        """[rows]"""
        return number_users(*(self.rows[key].to_numpy() for key in (columns.USER, columns.SLATE)))

    def are_tested(self, task: str = "") -> Array:
        """[rows] that no twin has seen. A task that waits has test rows of its own.

        If the live model, which did not wait, has seen all of those, they still show a disaster.
        """
        split = columns.split(task) if task in self.schema.delayed else columns.SPLIT
        tasks = [task] if task else [t for t in self.schema.tasks if t not in self.schema.delayed]
        last = max((times.get(t, 0) for times in self.seen for t in tasks), default=0)
        tested = self.rows[split].to_numpy() == columns.TEST
        unseen = tested & (values_of(self.rows, columns.SHOWN_AT) > last)
        if task in self.schema.delayed:
            matured = self.rows[columns.label(task)].is_valid().to_numpy()
            return np.asarray(unseen if (unseen & matured).any() else tested)
        return np.asarray(unseen)

    def outcomes(self, task: str) -> Array:
        """[rows]; NaN unless held out. An absurd one is capped, lest it drown the others."""
        found: Array = self.rows[columns.label(task)].to_numpy().astype(np.float64)
        found[~self.are_tested(task)] = np.nan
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
        profiles = self.profiles.drop_columns(changed.intersection(self.profiles.column_names))
        states, sizes = model.item_states(model.encoder.items(rows)), slates["gate rows"].to_numpy()
        offered = {f.column: values_of(rows, f.column) for f in read["candidate"]}
        times, users = values_of(slates, columns.SHOWN_AT), slates.to_pylist()
        found: dict[int, Predicted] = {}
        for some in Pasts(model.encoder, model.schema, profiles)(slates, sizes, rows, self.history):
            for n, (slate, at) in enumerate(zip(some.slates, some.rows, strict=True)):
                found[slate] = model.predict(
                    users[slate] | {columns.SHOWN_AT: times[slate]},
                    Past._make(array[n : n + 1] for array in some.past),
                    Items(states[at], some.keys[n], some.counters[n]),
                    {name: values[at] for name, values in offered.items()},
                )
        return Predicted(
            *map(np.concatenate, zip(*map(found.__getitem__, sorted(found)), strict=True))
        )


def _meaning(schema: Schema, name: str) -> tuple[object, ...]:
    task = schema.tasks.get(name)
    return (task.kind, task.threshold, task.given) if task else ()
