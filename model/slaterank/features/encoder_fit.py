"""Learn the encoder from the joined pieces.

Scales come from the training rows. Vocabularies come from all rows, which the shipped model learns
from; until training meets a value, the network takes it as an unknown one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from slaterank import columns
from slaterank.config import Params
from slaterank.config.limits import MAX_LEVELS
from slaterank.config.schema import Feature, Features, Side, Task
from slaterank.database import connect, identifier, parts, scan
from slaterank.errors import SlaterankError
from slaterank.features.builtin import Id, Moment, Rate
from slaterank.features.counters import counted_groupings
from slaterank.features.encoding import Encoder, values_of
from slaterank.features.history import HistoryRules
from slaterank.features.kinds import KINDS, category_of
from slaterank.features.kinds.kind import Kind
from slaterank.features.kinds.number import Number
from slaterank.features.layout import PADDING, CrossLayout, Outcome
from slaterank.folder import Project

SAMPLE_ROWS = 200_000  # behind the scales of numbers and of outcomes
MOST_KEYS = 3  # of a list of categories, that are compared with those of past items
MOST_NUMBERS = 8  # of an item, that are compared with those of past items
TRAINS = f"split = '{columns.TRAIN}'"
REACH = 10  # times the 99th percentile of the labels' distances from their median


def fit_encoder(project: Project, params: Params, earlier: Encoder | None = None) -> Encoder:
    """With an `earlier` encoder, its values and scales stay and the vocabularies grow."""
    with connect(project.state / "scratch") as db:
        db.execute(f"""
            CREATE VIEW shown AS SELECT *, 1 AS "#rows"
            FROM {scan(*parts(project.joined_impressions))};
            CREATE TABLE sizes AS SELECT slate_id, count(*) AS "#rows",
                if(bool_or({TRAINS}), '{columns.TRAIN}', NULL) AS split
            FROM shown GROUP BY slate_id;
            CREATE VIEW slates AS
            FROM {scan(*parts(project.joined_slates))} JOIN sizes USING (slate_id);
            CREATE VIEW profiles AS SELECT * EXCLUDE (item_id), file_row_number + 1 AS item__row
            FROM {scan(project.joined_items)};
            CREATE VIEW items AS FROM shown LEFT JOIN profiles USING ({columns.ITEM_ROW});
            CREATE TABLE showings AS
            SELECT {columns.ITEM_ROW}, count(*) AS "#rows" FROM shown GROUP BY ALL;
            CREATE VIEW versions AS FROM profiles JOIN showings USING ({columns.ITEM_ROW})
        """)
        outcomes = [_outcome(db, n, task, n in params.delayed) for n, task in params.tasks.items()]
        fitting, declared = _Fitting(params, outcomes, earlier), params.attributes
        slates = _Rows(db, params.features, "slates", "slate_id")
        shown = _Rows(db, params.features, "shown", "slate_id, item_id")
        items = _Rows(db, params.features, "items", "slate_id, item_id", counted="versions")
        user = [
            fitting.field(Id, columns.USER, slates),
            fitting.field(Moment, columns.SHOWN_AT, slates),
            *fitting.declared([*declared["user"], *declared["context"]], slates),
            *fitting.statistics("user", slates),
        ]
        item = [
            fitting.field(Id, columns.ITEM, shown),
            *fitting.declared(declared["item"], items),
            *fitting.statistics("item", shown),
        ]
        candidate = fitting.declared(declared["candidate"], shown)
    category, grouping = category_of(params), {f.column for f in counted_groupings(params)}
    crossed = {f.column: min(f.codes, MOST_KEYS) for f in item if f.column in grouping}
    crosses = CrossLayout([1, *crossed.values()], len(HistoryRules(params).context))
    spans = [field.span for field in item[: 1 + len(declared["item"])] if field.span]
    crosses.numbers = min(sum(s.size for s in spans if s.form == "numbers"), MOST_NUMBERS)
    if earlier and (kept := earlier.crosses):
        shape = crossed, crosses.context, crosses.numbers, [outcome.outputs for outcome in outcomes]
        if (earlier.crossed, kept.context, kept.numbers, earlier.layout.outputs) == shape:
            crosses = kept
    return Encoder(
        user=_placed(user),
        item=_placed(item),
        candidate=_placed(candidate),
        attributes=len(declared["item"]),
        category=1 + declared["item"].index(category) if category else None,
        recent=params.features.history.recent_items,
        outcomes=outcomes,
        crossed=crossed,
        crosses=crosses if params.uses_crosses else None,
    )


class _Rows:
    """A relation as `TrainingRows`. Its values may be `counted` in a shorter."""

    def __init__(
        self, db: DuckDBPyConnection, limits: Features, name: str, key: str, counted: str = ""
    ) -> None:
        self._db, self._limits, self._counted = db, limits, counted or name
        [(rows, self.origin)] = db.sql(
            f"SELECT count(*), epoch(max(shown_at)) FROM {name} WHERE {TRAINS}"
        ).fetchall()
        self._sample = db.sql(f"""
            SELECT COLUMNS(lambda name: name IN {self._scalars(name)}) FROM {name}
            WHERE {TRAINS} AND hash({key}) % {rows // SAMPLE_ROWS + 1} = 0 ORDER BY hash({key})
        """).to_arrow_table()

    def sample(self, column: str) -> NDArray[Any]:
        return values_of(self._sample, column)

    def counts(self, expression: str) -> Counter[str]:
        found = self._db.sql(f"""
            SELECT value, sum("#rows")::BIGINT
            FROM (SELECT {expression} AS value, "#rows" FROM {self._counted})
            WHERE value IS NOT NULL GROUP BY value
        """).to_arrow_table()
        return Counter(dict(zip(*(each.to_pylist() for each in found.columns), strict=True)))

    def vocabulary(self, counts: Counter[str], earlier: Sequence[str]) -> list[str]:
        common = sorted(value for value, rows in counts.items() if rows >= self._limits.min_count)
        common.sort(key=counts.__getitem__, reverse=True)
        return [*dict.fromkeys([*common, *earlier])][: self._limits.max_values]

    def _scalars(self, name: str) -> list[str]:
        return (
            self._db.view(name).select_types(["double", "float", "bigint", "timestamptz"]).columns
        )


class _Fitting:
    def __init__(self, params: Params, outcomes: list[Outcome], earlier: Encoder | None) -> None:
        self._params, self._outcomes = params, outcomes
        fields = [*earlier.user, *earlier.item, *earlier.candidate] if earlier else []
        self._earlier: dict[tuple[type[Kind], str], Any] = {(type(f), f.column): f for f in fields}

    def field(self, kind: type[Kind], column: str, rows: _Rows) -> Kind:
        return kind.fit(column, rows, self._earlier.get((kind, column)))

    def declared(self, features: list[Feature], rows: _Rows) -> list[Kind]:
        return [self.field(KINDS[feature.kind], feature.column, rows) for feature in features]

    def statistics(self, side: Side, rows: _Rows) -> Iterator[Kind]:
        if not self._params.uses_statistics:
            return
        yield self.field(Number, columns.impressions(side), rows)
        for outcome in self._outcomes:
            column, count = columns.rate(side, outcome.name), columns.count(side, outcome.name)
            blank = Rate(column=column, count=count, prior=outcome.mean)
            yield blank.learnt(rows, self._earlier.get((Rate, column)))


def _placed(fields: list[Kind]) -> list[Kind]:
    """Give each its rows of the side's embedding table."""
    next_row = PADDING + 1
    for field in fields:
        field.unknown, next_row = next_row, next_row + field.rows
    return fields


def _outcome(db: DuckDBPyConnection, name: str, task: Task, delayed: bool) -> Outcome:
    label = identifier(columns.label(name))
    own = f" AND {columns.split(name)} = '{columns.TRAIN}'" * delayed
    observed = f"FROM shown WHERE {TRAINS} AND {label} IS NOT NULL{own}"
    sample = db.sql(f"""SELECT {label} AS label, coalesce({columns.WEIGHT}, 1) AS weight {observed}
        ORDER BY hash(slate_id, item_id) LIMIT {SAMPLE_ROWS}""").fetchnumpy()
    values, weights = (np.asarray(sample[key]) for key in ("label", "weight"))
    if not len(values):  # the end of a funnel may have none yet
        values, weights = np.zeros(1), np.ones(1)
    commonest = db.sql(f"""SELECT {label}, count(*), sum(count(*)) OVER () {observed} GROUP BY 1
        ORDER BY 2 DESC, 1 LIMIT {MAX_LEVELS}""").fetchall()  # feedback may bring stray levels
    if task.kind == "graded" and len(commonest) < 2:
        raise SlaterankError(
            f"A graded task has 2 to {MAX_LEVELS} levels, and the column `{task.column}` "
            f"does not: set tasks.{name}.kind to regression."
        )

    def mean(of: NDArray[np.float64]) -> float:
        return float(np.average(of, weights=weights))

    center = float(np.median(values)) if task.kind == "regression" else mean(values)
    reach, distances = None, np.abs(values[values != center] - center)
    if task.kind == "regression" and len(distances):
        reach = REACH * float(np.quantile(distances, 0.99, method="lower"))
        values = values.clip(center - reach, center + reach)
    return Outcome(
        name=name,
        kind=task.kind,
        given=task.given,
        loss_weight=task.loss_weight,
        mean=mean(values),
        size=mean(np.abs(values)) or 1.0,
        center=center,
        scale=mean(np.abs(values - center)) or 1.0,
        levels=sorted(level for level, *_ in commonest) if task.kind == "graded" else [],
        lowest=float(values.min()),
        reach=reach,
        rarer=sum(int(rows - most) for _, most, rows in commonest[:1]),
    )
