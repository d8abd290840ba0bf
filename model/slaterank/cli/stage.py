"""The hidden commands that `dvc.yaml` and the Makefile call."""

from pathlib import Path

import typer

from slaterank.pipeline.stages import Stage
from slaterank.project import Project

app = typer.Typer()


@app.command(hidden=True, epilog="Example: slaterank stage train")
def stage(name: Stage) -> None:
    """Run one stage of the pipeline, as `dvc repro` does."""
    from slaterank.config import load_params

    project = Project(Path.cwd())
    name.run(project, load_params(project.params_file))


@app.command(hidden=True, epilog="Example: slaterank setup")
def setup() -> None:
    """Fit a copy of a project to this installation, and to a place inside git or outside it."""
    from slaterank.pipeline.scaffold import settle

    settle(Project(Path.cwd()))
