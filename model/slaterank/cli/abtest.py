"""`slaterank abtest`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(epilog="Example: slaterank abtest --users 2000")
def abtest(
    users: Annotated[
        int, typer.Option(min=10, max=100_000, help="How many simulated users take part.")
    ] = 500,
) -> None:
    """Run the paper's A/B test on the simulated news feed.

    In a `news` project, after `dvc repro`: trains baseline, sar and sar_plus, and plays seven
    more days with each, with and without the re-ranker. A rerun keeps the trained models.
    """
    from rich.console import Console

    from slaterank.config import load_params
    from slaterank.experiments.simulated_test import run
    from slaterank.folder import Project

    project = Project(Path.cwd())
    Console().print(run(project, load_params(project.params_file), users))
    typer.echo("The whole result is in reports/abtest.html.")
