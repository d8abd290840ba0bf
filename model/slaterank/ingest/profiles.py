"""The attributes of users and items, as rows that are each in force from an instant."""

from dataclasses import dataclass
from typing import Literal

from slaterank import columns
from slaterank.config.data import Table
from slaterank.config.schema import Feature
from slaterank.ingest.files import values
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import Reading
from slaterank.ingest.raw_tables import Intake

EPOCH = "TIMESTAMPTZ '1970-01-01'"

Entity = Literal["user", "item"]
TABLES: dict[Entity, Table] = {"user": "users", "item": "items"}


@dataclass(frozen=True)
class Profile:
    """An attribute comes from the side's own table if that has it, and else from the logs."""

    intake: Intake
    side: Entity
    source: Source | None

    @classmethod
    def load(cls, intake: Intake, side: Entity) -> Profile:
        table = TABLES[side]
        if table not in intake.tables:
            return cls(intake, side, None)
        key, time = _key_and_time(intake, side)
        source = intake.load(table, [key, time, *(f.name for f in intake.params.profile(side))])
        source.expect_column(key, f"data.columns.{side}_key")
        if time:
            source.expect_column(time, f"data.columns.{side}_time")
        return cls(intake, side, source)

    @property
    def id(self) -> str:
        return columns.USER if self.side == "user" else columns.ITEM

    @property
    def tabled(self) -> list[Feature]:
        held = self.source.columns if self.source else {}
        return [f for f in self.intake.params.profile(self.side) if f.name in held]

    @property
    def logged(self) -> list[Feature]:
        return [f for f in self.intake.params.attributes[self.side] if f not in self.tabled]

    def parse(self) -> None:
        """Make the table `users` or `items`."""
        if not (source := self.source):
            return
        key, time = _key_and_time(self.intake, self.side)
        since = values.read_time(source, time, required=False) if time else Reading("NULL", [])
        readings = {
            self.id: values.read_id(source, key),
            columns.STAMP: since._replace(value=f"coalesce({since.value}, {EPOCH})"),
            **{feature.column: self.intake.read(source, feature) for feature in self.tabled},
        }
        table = TABLES[self.side]
        self.intake.parse(table, source, readings, table)
        keys, row = f"{self.id}, {columns.STAMP}", f"hash({self.id}{_listed(self.tabled)})"
        clashing = f"""({keys}) IN (
            SELECT ({keys}) FROM {table} GROUP BY {keys} HAVING min({row}) <> max({row}))"""
        trouble = (
            f"has rows that differ{' at one time' if time else ''}; keep one, "
            f"or date them with `data.columns.{self.side}_time`"
        )
        source.check([Rule("an id has one row at a time", key, self.id, clashing, trouble)], table)

    def query(self) -> str:
        """SQL for the profile. A posted value holds until a later post, or a file's later row."""
        posts, filed = f"posted WHERE side = '{self.side}'", {*self.tabled, *self.logged}
        if not self.intake.db.sql(f"FROM {posts} LIMIT 1").fetchall():
            return f"{self._from_files()} ORDER BY 1, 2"
        features, keys = self.intake.params.profile(self.side), f"{self.id}, {columns.STAMP}"
        held = sent = latest = ""
        for feature in features:
            name, kind = f'"{feature.column}"', self.intake.kinds[feature.kind].stored
            value = f"try_cast(attributes ->> '{feature.column}' AS {kind})"
            held += f", {{'value': {name}}} AS {name}" if feature in filed else ""
            sent += f", if(json_exists(attributes, '{feature.column}'), {{'value': {value}}}, NULL)"
            sent += f" AS {name}"
            latest += f", (last({name} IGNORE NULLS) OVER own).value AS {name}"
        return f"""SELECT DISTINCT {keys} {latest} FROM (
                SELECT {keys} {held} FROM ({self._from_files()}) UNION ALL BY NAME
                SELECT id AS {self.id}, since AS {columns.STAMP} {sent} FROM {posts}
            ) WINDOW own AS (PARTITION BY {self.id} ORDER BY {columns.STAMP}) ORDER BY 1, 2"""

    def _from_files(self) -> str:
        """With a row for every id of the table `impressions`."""
        timelines = {}
        if self.source:
            timelines["tabled"] = self._from_table()
        if self.logged:
            timelines["logged"] = self._from_logs()
        stamped = [f"SELECT {self.id}, {columns.STAMP} FROM {name}" for name in timelines]
        unknown = f"SELECT DISTINCT {self.id}, {EPOCH} AS {columns.STAMP} FROM {self._shown}"
        unknown += "".join(f" ANTI JOIN {name} USING ({self.id})" for name in timelines)
        steps = [f"{name} AS ({sql})" for name, sql in timelines.items()]
        steps.append(f"stamps AS ({' UNION '.join([*stamped, unknown])})")
        joins = (f"ASOF LEFT JOIN {name} USING ({self.id}, {columns.STAMP})" for name in timelines)
        attributes = "".join(
            _listed([f])
            if f in (*self.tabled, *self.logged)
            else f', NULL::{self.intake.kinds[f.kind].stored} AS "{f.column}"'
            for f in self.intake.params.profile(self.side)
        )
        return f"""WITH {", ".join(steps)}
            SELECT stamps.{self.id}, stamps.{columns.STAMP} {attributes}
            FROM stamps {" ".join(joins)} {self._remembered}"""

    def note_gaps(self) -> None:
        if not (source := self.source):
            return
        table, findings = TABLES[self.side], self.intake.findings
        [(total, missing, early, repeated)] = source.db.sql(f"""SELECT
                count(*), count(*) FILTER (_since IS NULL), count(*) FILTER (shown_at < _since),
                (SELECT count(*) - count(DISTINCT ({self.id}, {columns.STAMP})) FROM {table})
            FROM {self._shown} LEFT JOIN (
                SELECT {self.id}, min({columns.STAMP}) AS _since FROM {table} GROUP BY ALL
            ) USING ({self.id})""").fetchall()
        for name in self.intake.params.features.rules_only if self.side == "item" else ():
            unset = source.count(table=table) * (name not in source.columns)
            findings.note(unset, f"items have no `{name}` in their table, and need it posted")
        findings.note(repeated, f"repeated rows of {table} were counted once")
        for count, gap in (missing, "is missing from its table"), (early, "has only later rows"):
            if count and self.tabled:
                kept = f"were kept with unknown attributes, as their {self.side} {gap}"
                findings.note(count, f"impressions ({count / total:.1%}) {kept}")

    @property
    def _remembered(self) -> str:
        """What was known of a user before they were forgotten is left out."""
        until = "SELECT until FROM erased WHERE user_id = stamps.user_id"
        return f"WHERE coalesce(stamps.{columns.STAMP} > ({until}), true)" * (self.side == "user")

    @property
    def _shown(self) -> str:
        """Visitors have no profile."""
        people = f"(FROM impressions WHERE NOT starts_with(user_id, '{columns.VISITOR}'))"
        return people if self.side == "user" else "impressions"

    def _from_table(self) -> str:
        return f"SELECT DISTINCT {self.id}, {columns.STAMP}{_listed(self.tabled)} FROM {self.side}s"

    def _from_logs(self) -> str:
        """A row wherever the logged values change. The first holds from the start."""
        names = _listed(self.logged)
        return f"""
            SELECT {self.id}, if(_before IS NULL, {EPOCH}, shown_at) AS {columns.STAMP} {names}
            FROM (
                SELECT *, lag(_values) OVER (PARTITION BY {self.id} ORDER BY shown_at) AS _before
                FROM (
                    SELECT r.{self.id}, s.shown_at, min(hash(0 {names})) AS _values
                    FROM rows r JOIN slates s USING (slate_id)
                    WHERE r.{self.id} IN (SELECT {self.id} FROM {self._shown}) GROUP BY ALL
                ) QUALIFY _values IS DISTINCT FROM _before
            ) JOIN (
                SELECT DISTINCT {self.id}, hash(0 {names}) AS _values {names} FROM rows
            ) USING ({self.id}, _values)"""


def _key_and_time(intake: Intake, side: Entity) -> tuple[str, str | None]:
    names = intake.params.data.columns
    if side == "user":
        return names.user_key or names.user or columns.USER, names.user_time
    return names.item_key or names.item, names.item_time


def _listed(features: list[Feature]) -> str:
    return "".join(f', "{feature.column}"' for feature in features)
