"""Measuring what is usual for each feature, on a sample of the slates."""

from slaterank import columns
from slaterank.config.schema import SIDES, Schema
from slaterank.database import connect, identifier, scan
from slaterank.features.encoding import Encoder
from slaterank.features.usual import Usual
from slaterank.folder import Project

ROWS, MOST_ITEMS = 20_000, 50


def note_usual(project: Project, schema: Schema, encoder: Encoder) -> None:
    """A slate counts once for its context and, if someone is signed in, for its user."""
    with connect(project.state) as db:
        db.execute(f"""CREATE TABLE shown AS FROM {scan(project.impressions)} WHERE hash(slate_id)
            % (SELECT count(*) // {ROWS} + 1 FROM {scan(project.impressions)})::UBIGINT = 0""")
        [(size,)] = db.sql("SELECT count(*) / count(DISTINCT slate_id) FROM shown").fetchall()
        encoder.slate_items = round(min(size, MOST_ITEMS)) if size > 0 else 1
        slates = "(FROM shown WHERE position = 0)"
        people = f"(FROM {slates} WHERE NOT starts_with(user_id, '{columns.VISITOR}'))"
        for side, rows in zip(SIDES, (people, "shown", slates, "shown"), strict=True):
            if not (features := schema.attributes[side]):
                continue
            profiles = f"""ASOF LEFT JOIN {scan(project.profiles(side))} p
                ON s.{side}_id = p.{side}_id AND shown_at >= {columns.STAMP}"""
            names = ", ".join(identifier(feature.column) for feature in features)
            table = db.sql(f"SELECT {names} FROM {rows} s {profiles * (side in SIDES[:2])}")
            for feature, values in zip(features, table.to_arrow_table().columns, strict=True):
                field = encoder.field(feature.column)
                encoder.usual.append(Usual.fit(side, feature.name, field, values.to_pylist()))
