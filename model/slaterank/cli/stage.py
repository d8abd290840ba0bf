"""The commands that `dvc.yaml` and the Makefile call."""

from pathlib import Path

import typer

from slaterank.errors import SlaterankError
from slaterank.pipeline.stages import Stage
from slaterank.project import Project

app = typer.Typer()


@app.command(hidden=True, epilog="Example: slaterank stage train")
def stage(name: Stage) -> None:
    """Run one stage of the pipeline, as `dvc repro` does."""
    from slaterank.config import load_params

    project = Project(Path.cwd())
    name.run(project, load_params(project.params_file))


@app.command(epilog="Example: git init && slaterank setup")
def setup() -> None:
    """Fit a project to this installation, inside git or outside it."""
    from slaterank.pipeline.scaffold import settle

    if not Path(".dvc").is_dir():
        raise SlaterankError("There is no .dvc here: run this in a project folder.")
    settle(Project(Path.cwd()))
