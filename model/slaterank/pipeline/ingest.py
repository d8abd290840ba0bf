"""`ingest`: the user's files and the feedback, as impressions, their history and two profiles."""

import msgspec
from rich.console import Console

from slaterank.config import Params
from slaterank.database import write_parquet
from slaterank.evaluation.pages.checks import failures_on_page
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.ingest.attribution import account_for_strays
from slaterank.ingest.build import build_impressions, read_tables
from slaterank.ingest.checks.own_columns import cells_path
from slaterank.ingest.merging import HISTORY_ORDER
from slaterank.ingest.readers import open_data
from slaterank.ingest.reports import pieces
from slaterank.ingest.summary import summarise
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.tables import load_changes, load_erased, load_feedback


def run(project: Project, params: Params) -> None:
    folder = project.stage("ingest")
    folder.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with failures_on_page(project), open_data(project, params, KINDS) as intake:
        console.print("Reading the logs")
        db, (profiles, events), log = intake.db, read_tables(intake), FeedbackLog(project)
        through = load_feedback(db, log, params)
        load_changes(db, log, through)
        if events:
            account_for_strays(intake, events)
        load_erased(
            db, log, ["rows", "events", "feedback", *["users"] * ("users" in intake.tables)]
        )
        read = {
            "ranges": build_impressions(intake),
            "through": through,
            "window": params.data.window,
        }
        project.ingested.write_bytes(msgspec.json.encode(read))
        for path, table, order in (
            (project.impressions, "impressions", "user_id, shown_at, slate_id, position"),
            (project.history, "history", HISTORY_ORDER),
        ):
            piece = f"SELECT * EXCLUDE (_piece) FROM {table} WHERE _piece = {{}} ORDER BY {order}"
            write_parquet((db.sql(piece.format(number)) for number in pieces(db)), path)
        tables = {
            project.posted: "SELECT side, id, since FROM posted ORDER BY ALL",
            project.fed_slates: "SELECT DISTINCT slate_id FROM merged WHERE _fed ORDER BY 1",
            **{project.profiles(profile.side): profile.query() for profile in profiles},
        }
        for number, _ in enumerate(params.data.expectations):
            tables[cells_path(project, number)] = f"FROM expected_{number}"
        for path, query in tables.items():
            write_parquet(db.sql(query), path)
        for profile in profiles:
            profile.note_gaps()
        summary = summarise(intake)
    (folder / "summary.json").write_bytes(msgspec.json.encode(summary))
    console.print(f"{summary.impressions:,} impressions in {summary.slates:,} slates")
    for note in summary.notes:
        console.print(f"{note.count:,} {note.text}")
