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
    from slaterank.pipeline.formats import check_upgraded

    project = Project(Path.cwd())
    check_upgraded(project)
    name.run(project, load_params(project.params_file))


@app.command(epilog="Example: git init && slaterank setup")
def setup() -> None:
    """Upgrade a project, and fit it to this installation, inside git or outside it."""
    from slaterank.pipeline.upgrade import upgrade

    if not Path(".dvc").is_dir():
        raise SlaterankError("There is no .dvc here: run this in a project folder.")
    try:
        upgrade(Project(Path.cwd()), print)
    except OSError as error:
        raise SlaterankError(
            f"The project is not set up ({error}): mend that, and run this again."
        ) from None
