"""The commands of the feedback log."""

from pathlib import Path
from typing import Annotated

import typer

from slaterank.folder import Project

app = typer.Typer()

EXAMPLES = """\b
Examples:
  slaterank feedback today.csv
  slaterank feedback shown.jsonl --events clicks.jsonl
"""


@app.command(epilog=EXAMPLES)
def feedback(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Impressions and outcomes, in the logs' format.")
    ],
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Their outcomes, if those are logged apart.")
    ] = None,
) -> None:
    """Store new impressions for the next `dvc repro`, and update the running service."""
    from slaterank.config import load_params
    from slaterank.features.kinds import KINDS
    from slaterank.ingest.feedback_file import read_feedback
    from slaterank.store.feedback.live import LiveFeedback
    from slaterank.store.feedback.reports import reports_of
    from slaterank.store.redis.connection import redis_url

    project = Project(Path.cwd())
    params = load_params(project.params_file)
    received = new = 0
    with LiveFeedback(project, redis_url(project)) as live:
        for rows in read_feedback(file, params, KINDS, events):
            received += len(rows)
            new += live.store(reports_of(rows, params))
        applied = live.catch_up(items_now=True)
    fate = (
        "The online features have them." if applied else "The service takes them in once it runs."
    )
    typer.echo(f"Stored {new:,} new rows of {received:,}. {fate}")


@app.command(epilog="Example: SLATERANK_FEEDBACK_URL=postgresql://db/shop slaterank move-feedback")
def move_feedback() -> None:
    """Move the feedback log from its file to PostgreSQL. Stop the service first."""
    from slaterank.serving.state import State
    from slaterank.store.feedback.migration import move_log

    project = Project(Path.cwd())
    with State(project).exclusively("serve", "Stop the service first: it writes to the file."):
        typer.echo(f"Moved {move_log(project):,} reports to PostgreSQL.")


@app.command(epilog="Example: slaterank forget u17 u18")
def forget(
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="Their ids.")],
    sessions: Annotated[
        bool, typer.Option("--sessions", help="The ids are those of visitors' sessions.")
    ] = False,
) -> None:
    """Erase users from Redis, the feedback log and the releases, and from all later training."""
    from slaterank.columns import SESSION
    from slaterank.config import load_serve
    from slaterank.serving.forgetting import forget_users

    project = Project(Path.cwd())
    load_serve(project.params_file)
    typer.echo(forget_users(project, [SESSION * sessions + user for user in users]))
