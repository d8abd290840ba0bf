"""What an experiment has shown so far. All that it knows of users is read from the feedback log."""

import math
import time
from collections.abc import Iterator
from typing import Any

import duckdb
import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import connect, scan
from slaterank.evaluation.effects import Effect
from slaterank.evaluation.sequential import (
    Group,
    Level,
    alpha_of,
    between,
    is_split_as_asked,
    within,
)
from slaterank.folder import Project
from slaterank.ingest.merging import observable
from slaterank.ingest.outliers import set_aside
from slaterank.metrics import gini
from slaterank.ranking.arms import Arm, Experiment
from slaterank.ranking.receipts import Placer, Receipt
from slaterank.serving.experiments.splitter import LATENCY_BOUNDS, counts_key
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.tables import load_feedback
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import Snapshot

SMALLEST_GAIN = 0.01  # that is worth waiting for
GUARD_ALPHA = 0.2  # of a period's own, shared among the tasks


class Result(msgspec.Struct):
    task: str
    control: float  # per user
    treatment: float
    effect: Effect
    sign: int  # -1 if less is better
    is_harmed: bool

    @property
    def is_waiting(self) -> bool:
        """Whether no slate is older than the task's `within` yet."""
        return math.isnan(self.control) and math.isnan(self.treatment)

    @property
    def winner(self) -> str | None:
        low, high = sorted(self.sign * bound for bound in (self.effect.low, self.effect.high))
        return "treatment" if low > 0 else "control" if high < 0 else None

    @property
    def more_traffic(self) -> float | None:
        """As a multiple of what there has been, if the gain stays as it is."""
        reach, gain = (self.effect.high - self.effect.low) / 2, abs(self.effect.gain)
        return (
            max((reach / max(gain, SMALLEST_GAIN)) ** 2 - 1, 0.1) if math.isfinite(reach) else None
        )


class Stage(msgspec.Struct):
    """One period."""

    share: float
    users: list[int]  # of the control, and of the treatment or of both
    is_split_as_asked: bool
    gini: list[float]  # of the items' exposure, in the same order
    results: list[Result]


class Service(msgspec.Struct):
    arm: str
    requests: int
    errors: int
    p50_ms: float
    p99_ms: float


class Readout(msgspec.Struct):
    experiment: Experiment
    stages: list[Stage]
    unreceipted: int  # slates since its start that are not its own

    @property
    def verdict(self) -> str:
        """It rests on the last period that has both arms."""
        task, is_mixed = self.experiment.task, self.experiment.interleaved
        telling = [s for s in self.stages if s.users[1] and (s.users[0] or is_mixed)]
        if not telling:
            return "There is no data yet: post each slate with its answer's `receipt`."
        if not telling[-1].is_split_as_asked:
            return "No verdict: users are not split as was asked. Does one arm lose feedback?"
        for result in (result for result in telling[-1].results if result.task == task):
            if winner := result.winner:
                return f"The {winner} wins on {task}: the gain is {result.effect.interval}."
            if more := result.more_traffic:
                return f"No verdict on {task} yet: that needs about {more:.1f} times more traffic."
        return f"No verdict on {task} yet: too few users have outcomes that have had time to come."


def read_out(project: Project, snapshot: Snapshot, experiment: Experiment) -> Readout:
    schema, start = snapshot.schema, experiment.periods[0].start
    with connect(project.state) as db:
        load_feedback(
            db,
            log := FeedbackLog(project),
            schema,
            min(snapshot.description.through, round(start * 1e6)),
        )
        set_aside(db, schema, "feedback", snapshot.description.ranges)
        unreceipted = _read_receipts(db, log, experiment)
        _merge(db, snapshot, start)
        stages = [_stage(db, schema, experiment, n) for n, _ in enumerate(experiment.periods)]
    return Readout(experiment, stages, unreceipted)


def read_service(redis: Keyspace, experiment: Experiment) -> list[Service]:
    """Since Redis was last emptied. Times are those within the worker."""
    counts = {
        name.decode(): int(n)
        for name, n in redis.client.hgetall(counts_key(redis, experiment.id)).items()
    }
    found, bounds = [], 1000 * np.array([*LATENCY_BOUNDS, math.inf])
    for arm in Arm:
        answered = np.cumsum([counts.get(f"{arm.name}:{n}", 0) for n in range(len(bounds))])
        if total := int(answered[-1]):
            p50, p99 = bounds[answered.searchsorted([total * 0.5, total * 0.99])].tolist()
            found.append(
                Service(arm.name.lower(), total, counts.get(f"{arm.name}:errors", 0), p50, p99)
            )
    return found


def _read_receipts(db: duckdb.DuckDBPyConnection, log: FeedbackLog, experiment: Experiment) -> int:
    """Make the table `shown`, and return how many slates are not in it."""
    kinds = {
        "user_id": "str",
        "slate_id": "str",
        "item_id": "str",
        "period": "int32",
        "arm": "int32",
        "placer": "int32",
    }
    empty, others = pa.schema(kinds).empty_table(), 0
    db.register("page", empty)
    db.execute("CREATE TABLE shown AS FROM page")
    after, last = round(experiment.periods[0].start * 1e6), log.last_number()
    while after < last:
        (page, after), rows = log.sample(after, 1), list[tuple[Any, ...]]()
        for number, _, report in (each for each in page if each[2].shows and each[2].rows):
            receipt, ids = Receipt.parse(report.receipt), [row.item_id for row in report.rows]
            if not receipt or receipt.experiment != experiment.id:
                others += number / 1e6 < (experiment.ended or math.inf)
                continue
            for item, place in zip(ids, receipt.places(ids), strict=True):
                placer = Placer.RANKER if place is None else receipt.placers[place]
                rows.append(
                    (report.user_id, report.slate_id, item, receipt.period, receipt.arm, placer)
                )
        if rows:
            db.register(
                "page", pa.table(list(map(list, zip(*rows, strict=True))), schema=empty.schema)
            )
            db.execute("INSERT INTO shown FROM page")
    return others


def _merge(db: duckdb.DuckDBPyConnection, snapshot: Snapshot, start: float) -> None:
    """Make `met`, of the experiment's impressions, and `earlier`, of its users' totals before."""
    schema, keys = snapshot.schema, "user_id, slate_id, item_id"
    labels = [columns.label(task) for task in schema.tasks]
    timely = [
        f"max({label}) FILTER (epoch(shown_at) <= since + {schema.wait(task) or 1e12}) AS {label}"
        for task, label in zip(schema.tasks, labels, strict=True)
    ]
    listed, most, sums = (
        ", ".join(map(form.format, labels)) for form in ("{}", "max({0}) AS {0}", "sum({0}) AS {0}")
    )
    db.execute(f"""
        CREATE TABLE met AS SELECT {keys}, min(period) AS period, min(arm) AS arm,
            min(placer) AS placer, min(since) AS since, {", ".join(timely)}
        FROM (FROM feedback JOIN (
            SELECT {keys}, min(epoch(shown_at)) AS since FROM feedback WHERE _shows GROUP BY ALL
        ) USING ({keys})) JOIN shown USING ({keys}) GROUP BY {keys};
        CREATE TABLE earlier AS SELECT user_id, {sums} FROM (
            SELECT {keys}, {most} FROM (
                SELECT {keys}, known_at, {listed} FROM {scan(snapshot.project.history)}
                UNION ALL SELECT {keys}, known_at, {listed} FROM feedback
            ) WHERE epoch(known_at) < {start} AND user_id IN (SELECT user_id FROM met) GROUP BY ALL
        ) GROUP BY ALL""")


def _stage(
    db: duckdb.DuckDBPyConnection, schema: Schema, experiment: Experiment, period: int
) -> Stage:
    db.execute(f"CREATE OR REPLACE VIEW own AS FROM met WHERE period = {period}")
    control, treated, slates = (
        db.sql(f"SELECT DISTINCT {of} FROM own WHERE {among}").shape[0]
        for of, among in (("user_id", "arm = 0"), ("user_id", "arm > 0"), ("slate_id", "true"))
    )
    share = experiment.periods[period].share
    exposure = db.sql("""SELECT count(*) FILTER (arm = 0) AS control,
        count(*) FILTER (arm > 0) AS other FROM own GROUP BY item_id""").fetchnumpy()
    results = list(_results(db, schema, experiment, Level(alpha_of(period), slates)))
    is_even = is_split_as_asked(treated, control + treated, share, slates)
    return Stage(
        share,
        [control, treated],
        is_even,
        [gini(np.asarray(n)) for n in exposure.values()],
        results,
    )


def _results(
    db: duckdb.DuckDBPyConnection, schema: Schema, experiment: Experiment, level: Level
) -> Iterator[Result]:
    strict = level._replace(alpha=level.alpha * GUARD_ALPHA / len(schema.tasks))
    for name, task in schema.tasks.items():
        users = _totals(db, schema, name)
        if experiment.interleaved:
            totals = [users[users.arm == Arm.BOTH][team].to_numpy() for team in ("ours", "theirs")]
            effect, sure = (within(totals[0], totals[1], each) for each in (level, strict))
        else:
            arms = (users[users.arm == arm] for arm in (Arm.TREATMENT, Arm.CONTROL))
            treated, others = (Group(own.total.to_numpy(), own.earlier.to_numpy()) for own in arms)
            totals = [treated.totals, others.totals]
            effect, sure = (between(treated, others, each) for each in (level, strict))
        sign = -1 if (task.score_weight or 0) < 0 else 1
        treatment, control = (float(each.mean()) if len(each) else math.nan for each in totals)
        is_harmed = task.score_weight != 0 and max(sign * sure.low, sign * sure.high) < 0
        yield Result(name, control, treatment, effect, sign, is_harmed)


def _totals(db: duckdb.DuckDBPyConnection, schema: Schema, task: str) -> pd.DataFrame:
    """For each user: in all, by the team that placed the item, and before. A slate counts once the
    task's `within` has passed."""
    label, due = columns.label(task), time.time() - schema.wait(task)
    gain = f"if({observable(schema, task)}, {label}, 0)::DOUBLE"
    return (
        db.sql(f"""SELECT arm, total, ours, theirs, {label}::DOUBLE AS earlier FROM (
            SELECT user_id, arm, sum({gain}) AS total,
                sum({gain}) FILTER (placer = {Placer.TREATMENT}) AS ours,
                sum({gain}) FILTER (placer = {Placer.CONTROL}) AS theirs
            FROM own WHERE since <= {due} GROUP BY ALL
        ) LEFT JOIN earlier USING (user_id)""")
        .df()
        .fillna(0)
    )
