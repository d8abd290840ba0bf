"""`ingest`: the user's files and the feedback log, as one table of impressions and two profiles."""

from pathlib import Path

import duckdb
import msgspec
import pyarrow.parquet as pq
from rich.console import Console

from slaterank.config import Params
from slaterank.evaluation.pages.checks import failures_on_page
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.ingest.build import build_impressions, read_tables
from slaterank.ingest.checks.own_columns import cells_path
from slaterank.ingest.readers import open_data
from slaterank.ingest.summary import summarise
from slaterank.store.feedback.log import FeedbackLog

ROW_GROUP = 60_000


def run(project: Project, params: Params) -> None:
    folder = project.stage("ingest")
    folder.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with failures_on_page(project), open_data(project, params, KINDS) as intake:
        console.print("Reading the logs")
        profiles = read_tables(intake)
        fed = FeedbackLog(project.feedback).load(intake.db, params, "feedback", {})
        ranges = build_impressions(intake, fed.set_aside)
        project.outcome_ranges.write_bytes(msgspec.json.encode(ranges))
        _write(
            intake.db.sql("SELECT DISTINCT slate_id FROM feedback ORDER BY 1"), project.fed_slates
        )
        ordered = "FROM impressions ORDER BY user_id, shown_at, slate_id, position"
        _write(intake.db.sql(ordered), project.impressions)
        for profile in profiles:
            _write(intake.db.sql(profile.query()), project.profiles(profile.side))
            profile.note_gaps()
        for number, _ in enumerate(params.data.expectations):
            _write(intake.db.table(f"expected_{number}"), cells_path(project, number))
        summary = summarise(intake)
    (folder / "summary.json").write_bytes(msgspec.json.encode(summary))
    console.print(f"{summary.impressions:,} impressions in {summary.slates:,} slates")
    for note in summary.notes:
        console.print(f"{note.count:,} {note.text}")


def _write(rows: duckdb.DuckDBPyRelation, path: Path) -> None:
    """In batches of one size, so that the bytes do not depend on DuckDB's threads."""
    batches = rows.to_arrow_reader(ROW_GROUP)
    with pq.ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
