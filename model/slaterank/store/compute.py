"""The files behind the views, computed by DuckDB out of core."""

from collections.abc import Iterator

import pyarrow as pa
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import connect, scan
from slaterank.features.history import HistoryQueries
from slaterank.features.kinds import KINDS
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
            views.ITEM_ROW: views.item_rows(scan(project.profiles("item"))),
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


def list_sizes(project: Project, schema: Schema) -> dict[str, int]:
    sent = [*schema.attributes["context"], *schema.attributes["candidate"]]
    names = [feature.column for feature in sent if KINDS[feature.kind].stored.endswith("[]")]
    with connect(project.state) as db:
        lengths = {n: f'SELECT len("{n}") AS n FROM {scan(project.impressions)}' for n in names}
        usual = "SELECT n FROM ({}) WHERE n > 0 GROUP BY n ORDER BY count(*) DESC, n LIMIT 1"
        return {n: size for n in names for (size,) in db.sql(usual.format(lengths[n])).fetchall()}


def _sorted(query: str, view: str) -> str:
    return f"FROM ({query}) ORDER BY {views.key(view)}, {columns.STAMP}"


def _cut(db: DuckDBPyConnection, query: str) -> Iterator[pa.Table]:
    """A table with no rows has one part too."""
    reader = db.sql(query).to_arrow_reader(parts.PART_ROWS)
    tables = (pa.Table.from_batches([batch]) for batch in reader)
    yield next(tables, reader.schema.empty_table())
    yield from tables
