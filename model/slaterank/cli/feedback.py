"""`slaterank feedback`."""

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
    from slaterank.store.redis.connection import redis_url

    project = Project(Path.cwd())
    params = load_params(project.params_file)
    received = new = 0
    with LiveFeedback(project, redis_url(project)) as live:
        for rows in read_feedback(file, params, KINDS, events):
            received += len(rows)
            new += live.store(rows)
        applied = live.catch_up()
    fate = (
        "The online features have them." if applied else "The service takes them in once it runs."
    )
    typer.echo(f"Stored {new:,} new rows of {received:,}. {fate}")
