"""Features for a `Ranker` that has no Redis."""

from collections.abc import Iterator
from datetime import UTC, datetime

import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import Side
from slaterank.database import connect
from slaterank.features.source import Row
from slaterank.folder import Project
from slaterank.store import feast_views, views
from slaterank.store.feedback.log import create_feedback_table
from slaterank.store.snapshot import BATCH_ROWS, EPOCH, Snapshot, rows_in_force


class SnapshotFeatures:
    """A `FeatureSource` that holds a project's latest features in memory, with no Redis."""

    def __init__(self, project: Project, now: datetime | None = None) -> None:
        self._snapshot = Snapshot(project.root)
        self._types = feast_views.view_types(self._snapshot.queries.of)
        self._rows: dict[str, dict[str, tuple[pa.Table, int]]] = {v: {} for v in views.ONLINE_VIEWS}
        self._feedback: list[pa.Table] = []
        self._new_items: list[pa.Table] = []
        self._changed: dict[str, None] = {}
        for view in views.ONLINE_VIEWS:
            for part in self._snapshot.parts(view):
                for rows in rows_in_force(part, view, now or datetime.now(UTC)):
                    self._keep(view, rows)

    def user(self, user_id: str) -> Row | None:
        return self._row(views.USER_VIEWS, user_id) or None

    def changed_items(self) -> Iterator[pa.Table]:
        changed, self._changed = list(self._changed), {}
        schema = feast_views.arrow_schema(self._snapshot.queries.of, views.ITEM_VIEWS)
        for start in range(0, len(changed), BATCH_ROWS):
            items = changed[start : start + BATCH_ROWS]
            rows = [{columns.ITEM: item, **self._row(views.ITEM_VIEWS, item)} for item in items]
            yield pa.Table.from_pylist(rows, schema)

    def add(self, rows: pa.Table, now: datetime) -> None:
        """Take in feedback rows as the service would, and move the clock to `now`."""
        self._feedback.append(rows)
        with connect() as db:
            create_feedback_table(db, self._snapshot.queries.of, "feedback")
            db.register("sent", pa.concat_tables(self._feedback))
            db.execute("INSERT INTO feedback BY NAME FROM sent")
            self._keep(views.ITEM_HISTORY, self._snapshot.item_history(db, "feedback", now))
            db.register("round", rows)
            db.execute("DELETE FROM feedback WHERE user_id NOT IN (SELECT user_id FROM round)")
            profiles = [self._snapshot.item_profiles]
            for number, table in enumerate(self._new_items):
                profiles.append(f"new_items_{number}")
                db.register(profiles[-1], table)
            items = f"(FROM {' UNION ALL BY NAME FROM '.join(profiles)})"
            self._keep(views.USER_HISTORY, self._snapshot.user_history(db, "feedback", items))

    def add_profiles(self, side: Side, rows: pa.Table) -> None:
        """Take in users or items that the logs do not have: their id and their attributes."""
        rows = rows.append_column(views.listed(side), pa.repeat(True, len(rows)))
        self._keep(f"{side}_profile", rows)
        if side == "item":
            self._new_items.append(rows.append_column(columns.STAMP, pa.repeat(EPOCH, len(rows))))

    def _keep(self, view: str, rows: pa.Table) -> None:
        ids, features = rows[views.key(view)].to_pylist(), rows.select(list(self._types[view]))
        self._rows[view].update({key: (features, line) for line, key in enumerate(ids)})
        if view in views.ITEM_VIEWS:
            self._changed.update(dict.fromkeys(ids))

    def _row(self, names: tuple[str, ...], key: str) -> Row:
        places = [self._rows[view][key] for view in names if key in self._rows[view]]
        return {n: table[n][line].as_py() for table, line in places for n in table.column_names}
