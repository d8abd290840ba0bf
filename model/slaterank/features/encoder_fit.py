"""Learn the encoder from the training rows of the joined pieces."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config import Params
from slaterank.config.limits import MAX_LEVELS
from slaterank.config.schema import Feature, Side, Task
from slaterank.database import connect, identifier, parts, scan
from slaterank.errors import SlaterankError
from slaterank.features.encoding import Encoder
from slaterank.features.fields import PADDING, Bins, Field, Vocabulary, floats, spelling
from slaterank.features.layout import Outcome
from slaterank.folder import Project

BINS = 32
SAMPLE_ROWS = 200_000  # behind the edges of bins and the scale of outcomes
MAX_LIST_WIDTH = 16
REACH = 10  # times the 99th percentile of the labels' distances from their median


def fit_encoder(project: Project, params: Params, earlier: Encoder | None = None) -> Encoder:
    """With an `earlier` encoder, its values and bins stay and the vocabularies grow."""
    with connect(project.state / "scratch") as db:
        db.execute(f"""
            CREATE VIEW item_rows AS SELECT *, 1 AS "#rows"
            FROM {scan(*parts(project.joined_impressions))}
            WHERE split = '{columns.TRAIN}';
            CREATE TABLE sizes AS SELECT slate_id, count(*) AS "#rows" FROM item_rows GROUP BY ALL;
            CREATE VIEW user_rows AS
            FROM {scan(*parts(project.joined_slates))}
            JOIN sizes USING (slate_id)
        """)
        user, item = _Side(db, params, "user"), _Side(db, params, "item")
        outcomes = [item.outcome(name, task) for name, task in params.tasks.items()]
        category = params.category and 1 + params.attributes["item"].index(params.category)
        return Encoder(
            user=list(user.fields(outcomes, earlier.user if earlier else [])),
            item=list(item.fields(outcomes, earlier.item if earlier else [])),
            category=category or None,
            recent=params.features.history.recent_items,
            outcomes=outcomes,
        )


class _Side:
    """The training rows of one side: a row per slate for users, per impression for items."""

    def __init__(self, db: DuckDBPyConnection, params: Params, side: Side) -> None:
        self.db, self.params, self.side = db, params, side
        self.rows = f"{side}_rows"
        every = db.sql(f"SELECT count(*) // {SAMPLE_ROWS} + 1 FROM {self.rows}").fetchall()[0][0]
        key = "slate_id, item_id" if side == "item" else "slate_id"
        rows = db.view(self.rows).select_types(["double", "float", "bigint", "integer"])
        self.sample = db.sql(f"""
            SELECT {", ".join(map(identifier, rows.columns))} FROM {self.rows}
            WHERE hash({key}) % {every} = 0
        """).to_arrow_table()

    def fields(self, outcomes: list[Outcome], earlier: list[Field]) -> Iterator[Field]:
        side, attributes = self.side, self.params.attributes
        key = columns.USER if side == "user" else columns.ITEM
        features = [Feature(key, key, "category"), *attributes[side]]
        features += attributes["context"] if side == "user" else []
        blanks: list[Field] = [
            Bins(f.column, 0, [])
            if f.kind == "number"
            else Vocabulary(f.column, 0, [], f.kind == "categories")
            for f in features
        ]
        if self.params.uses_statistics:
            blanks.append(Bins(columns.impressions(side), 0, []))
            blanks += [
                Bins(columns.rate(side, o.name), 0, [], columns.count(side, o.name), o.mean)
                for o in outcomes
            ]
        known = {field.column: field for field in earlier}
        next_row = PADDING + 1
        for field in blanks:
            field.unknown = next_row
            before = known.get(field.column)
            if isinstance(field, Vocabulary):
                self._count(field, before.values if isinstance(before, Vocabulary) else [])
            elif isinstance(before, Bins) and before.starts:
                field.starts, field.prior = before.starts, before.prior
            else:
                self._cut(field)
            next_row = field.end
            yield field

    def _count(self, field: Vocabulary, earlier: list[str]) -> None:
        name, features = identifier(field.column), self.params.features
        if field.is_list:
            longest = self.db.sql(f"SELECT max(len({name})) FROM {self.rows}").fetchall()[0][0]
            field.width = min(longest or 1, MAX_LIST_WIDTH)
            name = f"unnest({name}[:{field.width}])"
        counted = self.db.sql(f"""
            SELECT value, sum("#rows")::BIGINT AS rows
            FROM (SELECT {name} AS value, "#rows" FROM {self.rows}) WHERE value <> '' GROUP BY value
        """).to_arrow_table()
        if not field.holds_ids:
            spelt = pa.array(map(spelling, counted["value"].to_pylist()), pa.string())
            counted = counted.set_column(0, "value", spelt)
        common = self.db.from_arrow(counted).query(
            "counted",
            f"""SELECT value FROM counted GROUP BY value HAVING sum(rows) >= {features.min_count}
            ORDER BY sum(rows) DESC, value LIMIT {features.max_values}""",
        )
        values = common.to_arrow_table()["value"].to_pylist()
        field.values = [*dict.fromkeys(values + earlier)][: features.max_values]

    def _cut(self, field: Bins) -> None:
        values = field.numbers(self.sample)
        values = values[np.isfinite(values)]
        starts = np.unique(values)
        if len(starts) > BINS:
            starts = np.unique(np.quantile(values, np.arange(BINS) / BINS, method="lower"))
        field.starts = starts.tolist()

    def outcome(self, name: str, task: Task) -> Outcome:
        label = identifier(columns.label(name))
        observed = f"FROM {self.rows} WHERE {label} IS NOT NULL"
        sample = self.db.sql(
            f"SELECT {label} {observed} ORDER BY hash(slate_id, item_id) LIMIT {SAMPLE_ROWS}"
        )
        values = np.sort(floats(sample.to_arrow_table()[0].combine_chunks()))
        levels = []
        if task.kind == "graded":
            found = self.db.sql(f"""SELECT {label} {observed} GROUP BY 1
                ORDER BY count(*) DESC, 1 LIMIT {MAX_LEVELS}""")  # feedback may bring stray ones
            levels = sorted(level for (level,) in found.fetchall())
            if len(levels) < 2:
                raise SlaterankError(
                    f"A graded task has 2 to {MAX_LEVELS} levels, and the column `{task.column}` "
                    f"does not: set tasks.{name}.kind to regression."
                )
        center = float(np.median(values) if task.kind == "regression" else values.mean())
        reach, distances = None, np.abs(values[values != center] - center)
        if task.kind == "regression" and len(distances):
            reach = REACH * float(np.quantile(distances, 0.99, method="lower"))
            values = values.clip(center - reach, center + reach)
        return Outcome(
            name=name,
            kind=task.kind,
            given=task.given,
            loss_weight=task.loss_weight,
            mean=float(values.mean()),
            size=float(np.abs(values).mean()) or 1.0,
            center=center,
            scale=float(np.abs(values - center).mean()) or 1.0,
            levels=levels,
            lowest=float(values[0]),
            reach=reach,
        )
