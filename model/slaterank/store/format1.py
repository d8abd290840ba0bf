"""The features that format 1 left under `artifacts/`, as today's, so that its model serves."""

import json
import shutil

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import connect, scan, write_parquet
from slaterank.features.history import HistoryRules
from slaterank.folder import Project
from slaterank.ingest import merging
from slaterank.ingest.outliers import credible_ranges
from slaterank.store.compute import compute_snapshot
from slaterank.store.snapshot import Snapshot


def upgrade_snapshot(project: Project) -> None:
    """Format 1 knew one time for all of a slate's outcomes, and ordered histories by it."""
    try:
        described = json.loads(Snapshot(project.root).description_file.read_bytes())
    except FileNotFoundError, ValueError:
        return
    if "through" in described or not project.impressions.exists():
        return
    shutil.rmtree(project.state / "features", ignore_errors=True)
    schema, held_out = Schema.model_validate(described["of"]), described["training_outcomes_only"]
    with connect(project.state) as db:
        db.execute(f"""CREATE VIEW reports AS
            SELECT *, true AS _shows, NULL::DOUBLE AS {columns.WEIGHT},
                {held_out} AND split <> '{columns.TRAIN}' AS _hidden
            FROM {scan(project.impressions)}""")
        history = merging.history(schema, "reports", HistoryRules(schema).context)
        write_parquet(db.sql(f"FROM ({history}) ORDER BY {merging.HISTORY_ORDER}"), project.history)
        ranges = credible_ranges(db, schema, "reports")
    compute_snapshot(project, schema, through=0, ranges=ranges, window=None)
