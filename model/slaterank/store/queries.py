"""The views of history, written once: DuckDB and Spark both run this SQL on `Project.history`.

A row of a result is stamped after all that went into it was known, so no slate sees its own
outcomes. Sums are decimal, and so the same in any order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from slaterank import columns
from slaterank.config.schema import Feature, Schema, Side
from slaterank.features.counters import FADING, HALF_LIVES_H, counted_groupings
from slaterank.features.kinds import KINDS, category_of
from slaterank.ingest.merging import observable

_HOUR = 3_600_000_000
_BLOCK = 700 * min(HALF_LIVES_H) * _HOUR  # 2 to the power of its half-lives still fits a double


class Dialect(NamedTuple):
    """The few expressions that the engines spell differently."""

    name: str
    to_micros: str
    from_micros: str
    quotient: str
    ordered_list: str  # an aggregate of a value, in the order of a number
    first: str  # of a list; null if it is empty
    join_dated: str  # joins the row that is in force at a time


DUCKDB = Dialect(
    name='"{0}"',
    to_micros="epoch_us({0})",
    from_micros="make_timestamptz({0})",
    quotient="({0}) // {1}",
    ordered_list="list_select(list({0}), list_grade_up(list({1})))",  # ORDER BY needs 16 KB a group
    first="{0}[1]",
    join_dated="ASOF LEFT JOIN {0} ON item = item_id AND {1} >= from_",
)
SPARK = Dialect(
    name="`{0}`",
    to_micros="unix_micros({0})",
    from_micros="timestamp_micros({0})",
    quotient="({0}) DIV {1}",
    ordered_list="array_sort(collect_list(struct({1} AS place, {0} AS value))).value",
    first="get({0}, 0)",
    join_dated="LEFT JOIN {0} ON item = item_id AND {1} >= from_ AND (till IS NULL OR {1} < till)",
)


@dataclass(frozen=True)
class Queries:
    schema: Schema
    sql: Dialect = DUCKDB

    def users(self, history: str) -> str:
        """A row of totals for each instant when they changed, and an empty one to end a visit."""
        micros, stamp = self.sql.to_micros.format, self.sql.from_micros.format
        kept = f"{history} WHERE remembered AND user_id NOT LIKE '{columns.ONE_VISIT}%'"
        gains = self._gains("user", "1", "1", "CASE WHEN known_at = since THEN 1 ELSE 0 END")
        visit = 60_000_000 * self.schema.features.history.visit_minutes
        totals = self._totals("user", "PARTITION BY user_id, visit ORDER BY micros")
        return f"""
            SELECT user_id, {stamp("micros")} AS {columns.STAMP}, {", ".join(totals)} FROM (
                SELECT user_id, visit, {micros("known_at")} + 1 AS micros, {", ".join(gains)}
                FROM {kept} GROUP BY 1, 2, 3
            ) UNION ALL
            SELECT user_id, {stamp(f"max({micros('since')}) + {visit + 1}")}{", NULL" * len(totals)}
            FROM {kept} AND user_id LIKE '{columns.VISITOR}%' GROUP BY user_id, visit
        """

    def items(self, history: str, profiles: str) -> str:
        """A row at the end of each snapshot period that changed an item's counters, or a group's.

        Within a block of time a faded sum is a plain one, scaled. Earlier blocks are carried over.
        """
        sql, features = self.sql, counted_groupings(self.schema)
        length = 60_000_000 * self.schema.features.history.snapshot_minutes
        period = f"({sql.quotient.format(sql.to_micros.format('known_at'), length)} + 1) * {length}"
        listed, was_listed = "CAST(listed AS INT)", "CAST(was_listed AS INT)"
        gains = self._gains("item", listed, was_listed, f"{listed} - {was_listed}")
        gains.append(f"{_exact(f'({listed} - {was_listed}) * {_WEIGHT}')} AS showings")
        keys = ["item_id", *(self.group_key(feature) for feature in features)]
        changes = f"(SELECT * FROM {history} WHERE listed)"
        if features:
            changes += f" {sql.join_dated.format(self._dated(profiles, features), 'known_at')}"
        each = (
            f"SELECT {key} AS item_id, {period} AS micros, {', '.join(gains)} FROM changes "
            f"WHERE {key} IS NOT NULL GROUP BY 1, 2"
            for key in keys
        )
        first = columns.total("item", next(iter(self.schema.tasks)))
        fading = [
            (value, f"{hours * _HOUR}e0") for value in ("showings", first) for hours in HALF_LIVES_H
        ]
        scaled, carried, faded = [], [], []
        for name, (value, half_life) in zip(FADING, fading, strict=True):
            scaled.append(
                f"CAST({value} AS DOUBLE) * pow(2, micros % {_BLOCK} / {half_life}) AS {name}"
            )
            carried.append(
                f"sum(e.{name} * pow(2, (e.block - b.block) * ({_BLOCK} / {half_life}))) "
                f"AS c_{name}"
            )
            faded.append(
                f"CAST((sum({name}) OVER (PARTITION BY item_id, block ORDER BY micros) "
                f"+ coalesce(c_{name}, 0)) * pow(2, -(micros % {_BLOCK}) / {half_life}) AS FLOAT) "
                f"AS {name}"
            )
        return f"""
            WITH changes AS (SELECT * FROM {changes}), periods AS (
                SELECT *, {sql.quotient.format("micros", _BLOCK)} AS block, {", ".join(scaled)}
                FROM ({" UNION ALL ".join(each)})
            ), blocks AS (
                SELECT item_id, block, {", ".join(f"sum({name}) AS {name}" for name in FADING)}
                FROM periods GROUP BY 1, 2
            ), carried AS (
                SELECT b.item_id, b.block, {", ".join(carried)}
                FROM blocks b JOIN blocks e ON e.item_id = b.item_id AND e.block < b.block
                GROUP BY 1, 2
            )
            SELECT item_id, {sql.from_micros.format("micros")} AS {columns.STAMP},
                {", ".join(self._totals("item", "PARTITION BY item_id ORDER BY micros"))},
                micros / 1e6 AS {columns.COUNTED_AT}, {", ".join(faded)}
            FROM periods LEFT JOIN carried USING (item_id, block)
        """

    def slates(self, impressions: str, profiles: str) -> str:
        """A row per slate: its items in order, and the category that each had when shown."""
        sql, category = self.sql, "''"
        rows = f"(SELECT slate_id, item_id, position, shown_at FROM {impressions})"
        if feature := category_of(self.schema):
            rows += f" {sql.join_dated.format(self._dated(profiles, [feature]), 'shown_at')}"
            category = f"coalesce(of__{feature.column}, '')"
        return f"""
            SELECT slate_id, shown_at AS {columns.STAMP},
                {sql.ordered_list.format("item_id", "position")} AS {columns.SLATE_ITEMS},
                {sql.ordered_list.format(category, "position")} AS {columns.SLATE_CATEGORIES}
            FROM {rows} GROUP BY slate_id, shown_at
        """

    def group_key(self, feature: Feature) -> str:
        """As `counters.group_key`, in a relation that has `first_values`."""
        return f"'{columns.GROUP}{feature.column}=' || of__{feature.column}"

    def first_values(self, features: list[Feature]) -> str:
        def first(feature: Feature) -> str:
            name = self.sql.name.format(feature.column)
            is_list = KINDS[feature.kind].stored.endswith("[]")
            return self.sql.first.format(name) if is_list else name

        return "".join(f", {first(feature)} AS of__{feature.column}" for feature in features)

    def _dated(self, profiles: str, features: list[Feature]) -> str:
        return f"""(
            SELECT item_id AS item, event_timestamp AS from_ {self.first_values(features)},
                lead(event_timestamp) OVER (PARTITION BY item_id ORDER BY event_timestamp) AS till
            FROM {profiles}
        )"""

    def _gains(self, side: Side, counts: str, counted: str, shown: str) -> list[str]:
        """What some changes add: their impressions as they are, less as they were."""
        gains = [f"sum({shown}) AS {columns.impressions(side)}"]
        for task in self.schema.tasks:

            def both(value: Callable[[str], str], task: str = task) -> str:
                now, then = (
                    f"CASE WHEN {observable(self.schema, task, name)} AND {name(task)} IS NOT NULL "
                    f"THEN {factor} * {value(name(task))} ELSE 0 END"
                    for name, factor in ((columns.label, counts), (columns.before, counted))
                )
                return f"{now} - {then}"

            gains += [
                f"sum({both(lambda _: '1')}) AS {columns.count(side, task)}",
                f"{_exact(both(lambda _: _WEIGHT))} AS {columns.weight(side, task)}",
                f"{_exact(both(lambda label: f'{label} * {_WEIGHT}'))} "
                f"AS {columns.total(side, task)}",
            ]
        return gains

    def _totals(self, side: Side, window: str) -> list[str]:
        def running(name: str, kind: str) -> str:
            return f"CAST(sum({name}) OVER ({window}) AS {kind})"

        totals = [f"{running(columns.impressions(side), 'BIGINT')} AS {columns.impressions(side)}"]
        for task in self.schema.tasks:
            count, weight = columns.count(side, task), columns.weight(side, task)
            total = columns.total(side, task)
            rate = f"{running(total, 'DOUBLE')} / nullif({running(weight, 'DOUBLE')}, 0)"
            totals += [
                f"{running(count, 'BIGINT')} AS {count}",
                f"CAST({rate} AS FLOAT) AS {columns.rate(side, task)}",
                f"{running(weight, 'DOUBLE')} AS {weight}",
                f"{running(total, 'DOUBLE')} AS {total}",
            ]
        return totals


_WEIGHT = f"coalesce({columns.WEIGHT}, 1)"


def _exact(value: str) -> str:
    return f"coalesce(sum(TRY_CAST({value} AS DECIMAL(28, 9))), 0)"
