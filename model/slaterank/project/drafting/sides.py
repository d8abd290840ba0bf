"""Whose feature a column of the logs is, if it is known before ranking at all."""

from dataclasses import dataclass

import pandas as pd

from slaterank.config.schema import Feature, Side
from slaterank.ingest.checks.leaks import GIVES_AWAY, telling
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import values
from slaterank.ingest.files.source import Source
from slaterank.ingest.slates import check_lasting
from slaterank.project.drafting import words
from slaterank.project.drafting.attributes import LeftOut, is_time
from slaterank.project.drafting.funnels import implies
from slaterank.project.drafting.roles import Roles
from slaterank.project.drafting.sample import Column, Sample
from slaterank.project.drafting.signs import sign_of

SUSPECT = 0.85  # alone, a good retrieval score tells an outcome less well than this


@dataclass(frozen=True)
class Evidence:
    logs: Sample
    roles: Roles
    labels: pd.DataFrame

    def side_of(self, column: Column) -> Side | LeftOut | None:
        """None where neither the name nor the values tell a candidate's feature from an outcome."""
        logs, roles, keys = self.logs, self.roles, self.roles.slate_keys
        if column.distinct < 2 and column.filled in (0, logs.rows):
            return LeftOut("it never varies" if column.filled else "it is empty in every showing")
        of_item = roles.item and logs.is_steady(column, roles.item.sql, keys)
        if of_item and self._lasts(column, "item"):
            return "item"
        if self._is_clock(column):
            return LeftOut("it repeats the time, whose hour and weekday the model has")
        if self._is_of_user(column) and self._lasts(column, "user"):
            return "user"
        is_lone = not (keys and logs.repeats(keys))
        of_slate = keys and logs.is_steady(column, keys, roles.item.sql if roles.item else None)
        if of_slate or (is_lone and self._is_named_as_context(column)):
            if self._telling(column, None if is_lone else keys) > GIVES_AWAY:
                return LeftOut("it tells whether the slate had an outcome")
            return "context"
        return self._as_candidate(column)

    def may_belong_to(self, column: Column) -> list[Side]:
        """Those whose rows all agree on it, though too few of them repeat to be sure."""
        owners: dict[Side, Column | None] = {"user": self.roles.user, "item": self.roles.item}
        found = {side: self.logs.steadiness(column, key.sql) for side, key in owners.items() if key}
        return [side for side, (same, groups) in found.items() if same == 1 or not groups]

    def _as_candidate(self, column: Column) -> Side | LeftOut | None:
        """Values can show that a column is an outcome. Only its name can say that it is none."""
        if column.mentions(words.RANKER_OUTPUT):
            return LeftOut("it comes from the ranker that made the logs")
        before = column.mentions(words.BEFORE_RANKING)
        after = column.mentions(f"{words.AFTER_RANKING}|{words.OUTCOME}") or sign_of(column.name)
        if after and not before:
            return LeftOut("its name suggests an outcome; it may be a task")
        score = self._telling(column)
        if score > GIVES_AWAY or self._comes_with_outcome(column):
            return LeftOut("it gives away an outcome; it may be a task")
        return "candidate" if before and not after and score <= SUSPECT else None

    def _is_clock(self, column: Column) -> bool:
        if column.is_named(words.CLOCK):
            return True
        if not (self.roles.time and is_time(self.logs, column)):
            return False
        own = values.read_instant(self.logs.source, column.name, required=False).value
        return self.logs.mostly(f"abs(epoch({own}) - epoch({self._shown_at})) < 2 * 86400")

    def _is_of_user(self, column: Column) -> bool:
        """Visitors have no attributes, so what they have too is context."""
        user, session = self.roles.user, self.roles.session
        if not user or self.logs.source.count(f"{user.sql} IS NULL AND NOT is_blank({column.sql})"):
            return False
        return self.logs.is_steady(
            column, user.sql, session.sql if session else self.roles.slate_keys
        )

    def _is_named_as_context(self, column: Column) -> bool:
        """With one row to a slate, the values cannot tell."""
        of_visitor = column.mentions("user|visitor") and not column.mentions(words.ITEM)
        is_outcome = column.mentions(words.AFTER_RANKING) or sign_of(column.name)
        return column.is_named(f"{words.CONTEXT}|{words.QUERY}") or (
            of_visitor and not (self.roles.user or is_outcome)
        )

    def _lasts(self, column: Column, side: Side) -> bool:
        """By the check of `ingest`, which a few much-shown ids can fail for all."""
        source, keys = self.logs.source, self.roles.slate_keys or "_file, _row"
        if not self.roles.time:
            return True
        source.db.execute(f"""CREATE OR REPLACE TABLE rows AS SELECT hash({keys}) AS slate_id,
            {getattr(self.roles, side).sql} AS {side}_id, {self._shown_at} AS shown_at,
            {self._value(column)} AS value FROM {source.table}""")
        trial = Source(source.db, Findings(source.findings.root), "rows", source.form)
        trial.paths = source.paths
        stored = "DOUBLE" if column.is_number else "VARCHAR"
        check_lasting(trial, side, Feature(column.name, "value", "category"), stored)
        return not trial.findings.checks

    def _telling(self, column: Column, keys: str | None = None) -> float:
        """How well the column alone tells any outcome: of a row, or of the rows that share keys."""
        feature, labels = self.logs.series(self._value(column)), self.labels
        if keys and not labels.empty:
            groups = self.logs.series(f"hash({keys})")
            feature, labels = feature.groupby(groups).first(), labels.groupby(groups).max()
        return max(
            (telling(feature, y, binary=set(y.dropna()) <= {0, 1}) for _, y in labels.items()),
            default=0,
        )

    def _comes_with_outcome(self, column: Column) -> bool:
        """Whether it leaves its usual value only on rows with an outcome, however few of them."""
        cells = self.logs.series(f"hash({column.sql})")
        unusual = cells != cells.mode()[0]
        return any(implies(unusual, outcome == 1) for _, outcome in self.labels.items())

    def _value(self, column: Column) -> str:
        source = self.logs.source
        if is_time(self.logs, column):
            return f"epoch({values.read_instant(source, column.name, required=False).value})"
        return values.read_number(source, column.name).value if column.is_number else column.sql

    @property
    def _shown_at(self) -> str:
        time = self.roles.time
        return values.read_time(self.logs.source, time.name).value if time else "NULL"
