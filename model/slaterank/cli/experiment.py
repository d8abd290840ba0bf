"""`slaterank experiment`."""

from pathlib import Path
from typing import Annotated

import typer

from slaterank.cli.service import open_rollout
from slaterank.errors import SlaterankError
from slaterank.folder import Project

app, commands = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(
    commands,
    name="experiment",
    help="Compare two rankings on live traffic.",
    epilog="Example: slaterank experiment start --against-given",
)


@commands.command(epilog="Example: slaterank experiment start --share 0.1 --task click")
def start(
    archive: Annotated[
        Path | None, typer.Argument(help="By default, dist/slaterank.mar.", show_default=False)
    ] = None,
    share: Annotated[
        float, typer.Option(min=0.001, max=1, help="Of users, for the treatment.")
    ] = 0.1,
    task: Annotated[
        str | None, typer.Option(help="The one that decides. [default: the first]")
    ] = None,
    against_given: Annotated[
        bool,
        typer.Option(
            "--against-given", help="Try the live release against the order of `item_ids`."
        ),
    ] = False,
    interleave: Annotated[
        bool, typer.Option("--interleave", help="Show those users a mix of both arms.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Skip the gate.")] = False,
) -> None:
    """Try a new archive against the live release."""
    from slaterank.serving.experiments import steering

    if archive and against_given:
        raise SlaterankError("--against-given tries the live release: name no archive.")
    with open_rollout() as rollout:
        tried = None if against_given else archive or rollout.project.archive
        for note in steering.start(
            rollout, tried, share, task, interleaved=interleave, force=force
        ):
            typer.echo(note)
    typer.echo(f"The experiment has {share:.1%} of users. Post each slate with its `receipt`.")


@commands.command(epilog="Example: slaterank experiment report")
def report() -> None:
    """Say what the running experiment, or else the last, has shown."""
    from slaterank.serving.experiments.page import write_readout

    typer.echo(write_readout(Project(Path.cwd())))


@commands.command(epilog="Example: slaterank experiment stop --promote")
def stop(
    promote: Annotated[bool, typer.Option("--promote", help="Make the treatment live.")] = False,
) -> None:
    """Send everyone back to the live release. The treatment then stays out."""
    from slaterank.serving.experiments import steering

    with open_rollout() as rollout:
        steering.stop(rollout, promote=promote)
        typer.echo(f"The experiment has ended. Everyone has version {rollout.traffic.version}.")
