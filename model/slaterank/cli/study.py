"""`slaterank study`, and the check of a team's own backbone."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

EXAMPLES = """\b
Examples:
  slaterank study
  slaterank study --backbone fm --backbone ncf --seeds 5 --no-control
  slaterank study --method baseline --method sar --encoder sum --encoder lstm
  slaterank study --sweep 0.01 --sweep 0.1 --sweep 1 --sweep 10"""

Names = list[str] | None


@app.command(epilog=EXAMPLES)
def study(
    method: Annotated[Names, typer.Option(help="A method. [default: all four]")] = None,
    backbone: Annotated[Names, typer.Option(help="A backbone. [default: the project's]")] = None,
    encoder: Annotated[Names, typer.Option(help="A slate encoder. [default: the same]")] = None,
    sweep: Annotated[list[float] | None, typer.Option(min=0, help="A value of λ to try.")] = None,
    control: Annotated[bool, typer.Option(help="Also train on shuffled slates.")] = True,
    seeds: Annotated[int, typer.Option(min=2, help="Test runs of each variant.")] = 3,
    trials: Annotated[int | None, typer.Option(min=0, help="[default: tune.trials]")] = None,
) -> None:
    """Compare methods, backbones and slate encoders with equal tuning budgets.

    Run it after `dvc repro dataset`. Repeat an option to give several values. Slate encoders, the
    sweep and the control use the first backbone. A stopped study goes on where it was.
    """
    from rich.console import Console

    from slaterank.config import load_params
    from slaterank.experiments.study import Plan, run
    from slaterank.folder import Project
    from slaterank.training.objectives import OBJECTIVES

    project = Project(Path.cwd())
    params = load_params(project.params_file)
    plan = Plan(
        methods=method or list(OBJECTIVES),
        backbones=backbone or [params.model.backbone],
        slate_encoders=encoder or [params.model.slate_encoder],
        sweep=sweep or [],
        control=control,
        seeds=seeds,
        budget=params.tune if trials is None else params.tune.model_copy(update={"trials": trials}),
    )
    Console().print(run(project, params, plan))
    typer.echo("The whole result is in reports/study.html.")


@app.command(epilog="Example: slaterank check-backbone my_nets:Gated")
def check_backbone(name: Annotated[str, typer.Argument(metavar="MODULE:CLASS")]) -> None:
    """Hold a backbone of your own to the contract that the built-in ones keep."""
    from slaterank.nn.backbones import backbone_named
    from slaterank.project.contract import CONTRACT, small_project

    backbone_named(name)
    with tempfile.TemporaryDirectory() as folder:
        project = small_project(Path(folder, "project"))
        for check in CONTRACT:
            check(project, name)
            typer.echo(f"It {check.__name__.replace('_', ' ')}.")
