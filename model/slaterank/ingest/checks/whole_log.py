"""What must hold of the data as a whole, measured in DuckDB for Great Expectations to judge."""

from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import pandas as pd

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import SIDES, Feature, Side
from slaterank.database import identifier, scan
from slaterank.folder import Project
from slaterank.ingest.checks.leaks import GIVES_AWAY, telling
from slaterank.ingest.merging import observable
from slaterank.ingest.raw_tables import Kinds

LEAK_SAMPLE = 100_000
PROFILES = ("user", "item")


class Fact(NamedTuple):
    name: str
    column: str
    value: float
    least: float | None
    most: float | None
    problem: str
    stops: bool = True


def measure(
    db: duckdb.DuckDBPyConnection, project: Project, params: Params, kinds: Kinds
) -> list[Fact]:
    for name in ("impressions", "user", "item"):
        path = project.impressions if name == "impressions" else project.profiles(name)
        db.sql(f"FROM {scan(path)}").create_view(name)
    return [
        *_splits(db, params),
        *_coverage(db, params, kinds),
        *_leaks(db, project, params, kinds),
    ]


def _splits(db: duckdb.DuckDBPyConnection, params: Params) -> Iterator[Fact]:
    sizes = dict(db.sql("SELECT split, count(*) FROM impressions GROUP BY split").fetchall())
    found, remedies = {}, {}
    for name in params.tasks:
        label, own = columns.label(name), columns.split(name) if name in params.delayed else "split"
        kinds = f"SELECT {own}, 1 + (min({label}) < max({label}))::INT FROM impressions GROUP BY 1"
        found[name] = dict(db.sql(kinds).fetchall())
        [(least, empty)] = db.sql(f"""SELECT min({label}), bool_or({label} IS NULL)
            FROM impressions WHERE {observable(params, name)}""").fetchall()
        if params.tasks[name].kind == "binary" and least == 1:
            remedies[name] = (
                f"it is only 1 or empty, so set `tasks.{name}.empty: 0` if empty means no"
                if empty
                else "it is always 1, and the logs must also hold the items that were passed over"
            )
    logs, remedy = _logs(params), "add logs or change `split`"
    for split in columns.SPLITS:
        size = sizes.get(split, 0)
        problem = f"{logs} leaves the `{split}` split empty, by {params.split.by}: {remedy}."
        yield Fact(f"the {split} split has rows", columns.SPLIT, size, 1, None, problem)
        for name, task in params.tasks.items() if size else ():
            count, binary = found[name].get(split) or 0, task.kind == "binary"
            needed, held = ("both classes" if binary else "outcomes"), ["no outcome", "one class"]
            problem = (
                f"{logs}, column `{task.column}`: the `{split}` split has {held[min(count, 1)]} "
                f"for `tasks.{name}`; {remedies.get(name, f'correct the task, {remedy}')}."
            )
            fact = f"the {split} split has {needed} of {name}"
            is_first = name == next(iter(params.tasks))  # a later one may be rare, as a purchase is
            stops = is_first or (split == columns.TRAIN and not task.given)
            yield Fact(fact, task.column, count, 1 + binary, None, problem, stops)


def _coverage(db: duckdb.DuckDBPyConnection, params: Params, kinds: Kinds) -> Iterator[Fact]:
    for side in SIDES:
        if not (features := params.attributes[side]):
            continue
        rows = "impressions"
        if side in PROFILES:
            rows = f"""{identifier(side)} JOIN (
                SELECT {side}_id, max(shown_at) AS shown_at FROM impressions GROUP BY ALL
            ) USING ({side}_id) WHERE event_timestamp <= shown_at"""
        counts = ", ".join(f"count({kinds[f.kind].glance(identifier(f.column))})" for f in features)
        [filled] = db.sql(f"SELECT {counts} FROM {rows}").fetchall()
        files = getattr(params.data, f"{side}s", None) or _logs(params)
        for feature, count in zip(features, filled, strict=True):
            problem = (
                f"{files}, column `{feature.name}`: no impression has a value; "
                f"check that ids and dates match the logs, or remove it from `features.{side}`."
            )
            yield Fact("the feature has values", feature.name, count, 1, None, problem)


def _leaks(
    db: duckdb.DuckDBPyConnection, project: Project, params: Params, kinds: Kinds
) -> Iterator[Fact]:
    """An attribute that never changes cannot follow the outcomes, however well it predicts them.
    Posts cannot be corrected, so they are no such change."""
    [(size,)] = db.sql("SELECT count(*) FROM impressions").fetchall()
    db.execute(f"""CREATE TABLE sample AS
        SELECT *, slate_id IN (FROM {scan(project.fed_slates)}) AS _fed FROM impressions
        WHERE hash(slate_id, item_id) % {size // LEAK_SAMPLE + 1} = 0""")
    labels = ", ".join(map(columns.label, params.tasks))
    for side in SIDES:
        for feature in params.attributes[side]:
            cell, rows = identifier(feature.column), "sample s"
            if side in PROFILES:
                changes = f"""SELECT 1 FROM {identifier(side)} ANTI JOIN {scan(project.posted)} p
                    ON p.id = {side}_id AND p.since = event_timestamp GROUP BY {side}_id
                    HAVING min(hash({cell})) <> max(hash({cell})) LIMIT 1"""
                if not db.sql(changes).fetchall():
                    continue
                rows += f""" ASOF LEFT JOIN {identifier(side)} p
                    ON s.{side}_id = p.{side}_id AND shown_at >= event_timestamp"""
            cell = kinds[feature.kind].glance(cell)
            frame = db.sql(f"""SELECT {cell} AS feature, _fed, {labels} FROM {rows}
                ORDER BY hash(slate_id, s.item_id)""").df()
            for name in params.tasks:
                yield _leak(params, side, feature, name, frame)


def _leak(params: Params, side: Side, feature: Feature, task: str, frame: pd.DataFrame) -> Fact:
    """Feedback cannot be corrected, so a leak that the logs do not have stops nothing.

    Nor does knowing an amount once it is due, as a price does of what a purchase brings.
    """
    declared = params.tasks[task]
    is_amount = declared.kind != "binary" and declared.given

    def score_on(rows: pd.DataFrame) -> float:
        return telling(rows["feature"], rows[columns.label(task)], declared.kind == "binary")

    score = score_on(frame)
    logged = score <= GIVES_AWAY or score_on(frame[~frame["_fed"]]) > GIVES_AWAY
    remedy = f"remove it from `features.{side}`"
    if is_amount:
        remedy = f"that is fine if it is known before ranking, as a price is; if not, {remedy}"
    problem = (
        f"{_logs(params) if logged else 'The feedback'}, column `{feature.name}`: it gives away "
        f"the label of `tasks.{task}` (alone it scores {score:.2f} of 1); {remedy}."
    )
    fact = f"the feature does not give away {task}"
    return Fact(
        fact, feature.name, score, None, GIVES_AWAY, problem, stops=bool(logged and not is_amount)
    )


def _logs(params: Params) -> str:
    return params.data.impressions or f"The `{params.data.reader}` data"
