"""The files behind the five views, computed by DuckDB out of core."""

from collections.abc import Iterator

import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.database import connect, scan
from slaterank.features.history import HistoryQueries
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import parts, views
from slaterank.store.parts import user_ranges, write_parts


def compute_views(project: Project, queries: HistoryQueries) -> None:
    """Write each view sorted by key and stamp. Lists do not spill, so users go range by range."""
    impressions = scan(project.impressions)
    with connect(project.state) as db:
        ranges = [
            f"(FROM {impressions} WHERE {users})"
            for users in user_ranges(db, project.impressions, queries.of)
        ]
        whole = {
            views.USER_PROFILE: views.profiles(queries.of, "user", scan(project.profiles("user"))),
            views.ITEM_PROFILE: views.profiles(queries.of, "item", scan(project.profiles("item"))),
            views.ITEM_HISTORY: queries.items(impressions),
        }
        for view, query in whole.items():
            write_parts(views.view_folder(project, view), _cut(db, _sorted(query, view)))
        item_profiles = scan(project.profiles("item"))
        by_range = {
            views.USER_HISTORY: [queries.users(rows, item_profiles) for rows in ranges],
            views.SLATE: [queries.slates(rows, item_profiles) for rows in ranges],
        }
        for view, pieces in by_range.items():
            tables = (
                db.sql(_sorted(query, view)).to_arrow_table() for query in track(pieces, view)
            )
            write_parts(views.view_folder(project, view), tables)


def _sorted(query: str, view: str) -> str:
    return f"FROM ({query}) ORDER BY {views.key(view)}, {columns.STAMP}"


def _cut(db: DuckDBPyConnection, query: str) -> Iterator[pa.Table]:
    for batch in db.sql(query).to_arrow_reader(parts.PART_ROWS):
        yield pa.Table.from_batches([batch])
