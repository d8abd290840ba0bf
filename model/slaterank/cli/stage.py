"""The commands that `dvc.yaml` and the Makefile call."""

from pathlib import Path

import typer

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage

app = typer.Typer()


@app.command(hidden=True, epilog="Example: slaterank stage train")
def stage(name: str) -> None:
    """Run one stage of the pipeline, as `dvc repro` does."""
    from slaterank.config import load_params
    from slaterank.project.formats import check_upgraded
    from slaterank.project.wiring import links, watch

    project = Project(Path.cwd())
    check_upgraded(project)
    params = load_params(project.params_file)
    links.link_code(project, Stage)
    links.link_backbone(project, params.model.backbone)
    runs = {"links": links.run, "watch": watch.run} | {each.value: each.run for each in Stage}
    if name not in runs:
        raise SlaterankError(f"`{name}` is no stage: choose from {', '.join(runs)}.")
    runs[name](project, params)


@app.command(epilog="Example: git init && slaterank setup")
def setup() -> None:
    """Upgrade a project, and fit it to this installation, inside git or outside it."""
    from slaterank.project.upgrade import upgrade

    if not Path(".dvc").is_dir():
        raise SlaterankError("There is no .dvc here: run this in a project folder.")
    try:
        upgrade(Project(Path.cwd()), print)
    except OSError as error:
        raise SlaterankError(
            f"The project is not set up ({error}): mend that, and run this again."
        ) from None
