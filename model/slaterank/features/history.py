"""History features, written once. DuckDB and Spark run this SQL, offline and for live updates.

Every query reads a relation with the columns of `Project.impressions`. A row of the result is
stamped after all that went into it was known, so no slate sees its own outcomes.
"""

from typing import NamedTuple

from slaterank import columns
from slaterank.config.schema import Schema, Side
from slaterank.config.section import Section
from slaterank.features.kinds import KINDS, category_of
from slaterank.ingest.outliers import Ranges

_EXACT = "DECIMAL(28, 9)"
_NAN = "CAST('NaN' AS DOUBLE)"


class Dialect(NamedTuple):
    """The few expressions that the engines spell differently."""

    name: str
    to_micros: str
    from_micros: str
    quotient: str
    ordered_list: str  # an aggregate of a value, in the order of a number
    sublist: str  # of a list, from a start counted from 1, with a length
    first: str  # of a list; null if it is empty
    join_dated: str  # joins the row that is in force at `shown_at`


DUCKDB = Dialect(
    name='"{0}"',
    to_micros="epoch_us({0})",
    from_micros="make_timestamptz({0})",
    quotient="({0}) // {1}",
    ordered_list="list_select(list({0}), list_grade_up(list({1})))",  # ORDER BY needs 16 KB a group
    sublist="list_slice({0}, {1}, {1} + {2} - 1)",
    first="{0}[1]",
    join_dated="ASOF LEFT JOIN {0}",
)
SPARK = Dialect(
    name="`{0}`",
    to_micros="unix_micros({0})",
    from_micros="timestamp_micros({0})",
    quotient="({0}) DIV {1}",
    ordered_list="array_sort(collect_list(struct({1} AS place, {0} AS value))).value",
    sublist="slice({0}, CAST({1} AS INT), CAST({2} AS INT))",
    first="get({0}, 0)",
    join_dated="LEFT JOIN {0} AND (till IS NULL OR shown_at < till)",
)


class HistoryQueries(Section):
    """The queries of one project. It is saved with their results, to continue them later."""

    of: Schema
    training_outcomes_only: bool
    """Whether held-out rows are scattered in time, so that their outcomes must stay hidden."""
    ranges: Ranges = {}
    """Outside these, `ingest` set outcomes aside, and live updates do the same."""
    sizes: dict[str, int] = {}
    """The usual length of each list that clients send, by its column."""

    @property
    def period_micros(self) -> int:
        return self.of.features.history.snapshot_minutes * 60_000_000

    def users(
        self, impressions: str, item_profiles: str, sql: Dialect = DUCKDB, *, latest: bool = False
    ) -> str:
        """A row for each instant at which a user's history grew, or only for the last one.

        The last N items come from two consecutive blocks of N, which keeps the work linear.
        """
        length = self.of.features.history.recent_items
        impressions = f"(SELECT * FROM {impressions} WHERE user_id NOT LIKE '{columns.ONE_VISIT}%')"
        size = max(length, 1)
        seen = columns.impressions("user")
        lists = {columns.RECENT_ITEMS: columns.ITEM} | {
            columns.recent(task): f"CAST(coalesce({self._outcome(task)}, {_NAN}) AS FLOAT)"
            for task in self.of.tasks
        }
        if category_of(self.of):
            lists[columns.RECENT_CATEGORIES] = "category"
        block = sql.quotient.format(f"{seen} - 1", size)
        blocks = [f"{sql.ordered_list.format(v, 'place')} AS {name}" for name, v in lists.items()]
        start = f"greatest({seen} - {size} * greatest(own.block - 1, 0) - {length}, 0) + 1"
        recent = [
            sql.sublist.format(
                f"CASE WHEN own.block = 0 THEN own.{name} "
                f"ELSE concat(earlier.{name}, own.{name}) END",
                start,
                f"least({seen}, {length})",
            )
            + f" AS {name}"
            for name in lists
        ]
        stamp = f"{sql.to_micros.format(columns.KNOWN_AT)} + 1"
        return f"""
            WITH numbered AS (
                SELECT *, row_number() OVER (
                    PARTITION BY user_id ORDER BY known_at, shown_at, slate_id, position
                ) AS place
                FROM ({self._categorized(impressions, item_profiles, sql)})
            ), blocks AS (
                SELECT user_id, {sql.quotient.format("place - 1", size)} AS block,
                    {", ".join(blocks)}
                FROM numbered GROUP BY 1, 2
            ), totals AS ({self._totals("user", impressions, stamp, sql, latest)})
            SELECT totals.*, {", ".join(recent)}
            FROM totals
            JOIN blocks own ON own.user_id = totals.user_id AND own.block = {block}
            LEFT JOIN blocks earlier
                ON earlier.user_id = totals.user_id AND earlier.block = {block} - 1
        """

    def items(self, impressions: str, sql: Dialect = DUCKDB, *, latest: bool = False) -> str:
        """A row at the end of each snapshot period in which an item's history grew."""
        period = sql.quotient.format(sql.to_micros.format(columns.KNOWN_AT), self.period_micros)
        return self._totals(
            "item", impressions, f"({period} + 1) * {self.period_micros}", sql, latest
        )

    def slates(self, impressions: str, item_profiles: str, sql: Dialect = DUCKDB) -> str:
        """A row per slate: its items in order, and the category that each had when shown."""
        return f"""
            SELECT slate_id, shown_at AS {columns.STAMP},
                {sql.ordered_list.format("item_id", "position")} AS {columns.SLATE_ITEMS},
                {sql.ordered_list.format("category", "position")} AS {columns.SLATE_CATEGORIES}
            FROM ({self._categorized(impressions, item_profiles, sql)})
            GROUP BY slate_id, shown_at
        """

    def _categorized(self, impressions: str, item_profiles: str, sql: Dialect) -> str:
        """The impressions with the category that the item had when shown; empty if unknown."""
        if not (feature := category_of(self.of)):
            return f"SELECT {self._inputs}, '' AS category FROM {impressions}"
        category = sql.name.format(feature.column)
        if KINDS[feature.kind].stored.endswith("[]"):
            category = sql.first.format(category)
        dated = f"""(
            SELECT item_id AS item, {category} AS category, event_timestamp AS since,
                lead(event_timestamp) OVER (PARTITION BY item_id ORDER BY event_timestamp) AS till
            FROM {item_profiles} WHERE item_id IN (SELECT item_id FROM {impressions})
        )"""
        return f"""
            SELECT {self._inputs}, coalesce(category, '') AS category
            FROM (SELECT {self._inputs} FROM {impressions})
            {sql.join_dated.format(f"{dated} ON item = item_id AND shown_at >= since")}
        """

    @property
    def _inputs(self) -> str:
        keys = [key for key in columns.KEYS if key != columns.STAMP]
        return ", ".join([*keys, columns.WEIGHT, *map(columns.label, self.of.tasks)])

    def _outcome(self, task: str) -> str:
        if self.training_outcomes_only:
            visible = f"coalesce(split, '{columns.TRAIN}') = '{columns.TRAIN}'"
            return f"CASE WHEN {visible} THEN {columns.label(task)} END"
        return columns.label(task)

    def _totals(self, side: Side, impressions: str, stamp: str, sql: Dialect, latest: bool) -> str:
        """Running counts and means. Sums are decimal, and so the same in any order."""
        key = f"{side}_id"
        totals = [f"CAST(sum(count(*)) OVER past AS BIGINT) AS {columns.impressions(side)}"]
        weight = f"coalesce({columns.WEIGHT}, 1)"
        for name in self.of.tasks:
            outcome = f"TRY_CAST({self._outcome(name)} AS {_EXACT})"
            count = f"sum(count({outcome})) OVER past"
            weighed, total = (
                f"CAST(sum(sum(TRY_CAST({value} * {weight} AS {_EXACT}))) OVER past AS DOUBLE)"
                for value in (f"CASE WHEN {outcome} IS NOT NULL THEN 1 END", self._outcome(name))
            )
            totals += [
                f"CAST({count} AS BIGINT) AS {columns.count(side, name)}",
                f"CAST({total} / nullif({weighed}, 0) AS FLOAT) AS {columns.rate(side, name)}",
            ]
        micros = "max(micros)" if latest else "micros"
        return f"""
            SELECT {key}, {sql.from_micros.format(micros)} AS {columns.STAMP}, {", ".join(totals)}
            FROM (SELECT {self._inputs}, {stamp} AS micros FROM {impressions})
            GROUP BY {key}{"" if latest else ", micros"}
            WINDOW past AS (PARTITION BY {key} ORDER BY {micros} ROWS UNBOUNDED PRECEDING)
        """
