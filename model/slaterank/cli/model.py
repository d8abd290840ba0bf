"""The commands that score in bulk, describe the API, and show how the live model fares."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from slaterank.errors import SlaterankError
from slaterank.folder import Project

app = typer.Typer()


@app.command(epilog="Example: slaterank score campaign.csv --out scores.parquet")
def score(
    file: Annotated[str, typer.Argument(help="Users and items: a file, folder or quoted glob.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet to write.")],
    time: Annotated[
        str | None, typer.Option(help="For rows with no `time`. [default: now]")
    ] = None,
) -> None:
    """Score pairs of a user and an item as the live release would, with no service.

    A row may also have a session, a time, and context and candidate features. No rule applies.
    """
    from slaterank.ranking.messages import Request
    from slaterank.serving.bulk import score_file

    rows = score_file(Project(Path.cwd()), file, out, Request(time=time).seconds)
    typer.echo(f"Wrote {rows:,} scores to {out}.")


@app.command(epilog="Example: slaterank openapi > openapi.json")
def openapi() -> None:
    """Print the OpenAPI description of the service."""
    from slaterank.serving.openapi import description

    typer.echo(json.dumps(description(), indent=2))


@app.command(epilog="Example: slaterank monitor")
def monitor() -> None:
    """Write reports/monitor.html: the live model's outcomes, and what its requests bring."""
    from slaterank.evaluation.pages.writing import write_page
    from slaterank.serving.monitor.summary import Summary
    from slaterank.serving.releases import Releases
    from slaterank.store.redis.connection import REDIS_ERRORS, redis_url
    from slaterank.store.redis.keyspace import Keyspace

    project = Project(Path.cwd())
    if not ((live := Releases(project).live) and (url := redis_url(project))):
        raise SlaterankError("No service is running for this project: start `slaterank serve`.")
    try:
        summary = Summary.read(Keyspace(url), live.version)
    except REDIS_ERRORS:
        raise SlaterankError("Redis does not answer: see `slaterank status`.") from None
    write_page(
        "monitor.html", project.reports / "monitor.html", summary=summary, now=datetime.now(UTC)
    )
    for alarm in summary.alarms:
        typer.echo(alarm)
    typer.echo("The whole is in reports/monitor.html.")
