"""`slaterank init`."""

import shlex
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from slaterank.errors import SlaterankError

app = typer.Typer()

EXAMPLES = """\b
Examples:
  slaterank init demo
  slaterank init films --preset movielens --data ml-1m.zip --set split.by=time
  slaterank init shop --impressions 'logs/*.csv' --users shoppers.csv --items skus.csv
"""


class Preset(StrEnum):
    NEWS = auto()
    MOVIELENS = auto()
    METARANK = auto()


@app.command(epilog=EXAMPLES)
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the project.")],
    preset: Annotated[
        Preset | None, typer.Option(help="A built-in data set; by default news, a simulation.")
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH", help="The files of movielens or metarank.")
    ] = None,
    impressions: Annotated[
        str | None, typer.Option(metavar="PATH", help="Your logs: a file, folder or quoted glob.")
    ] = None,
    users: Annotated[str | None, typer.Option(metavar="PATH", help="Attributes of users.")] = None,
    items: Annotated[str | None, typer.Option(metavar="PATH", help="Attributes of items.")] = None,
    events: Annotated[
        str | None, typer.Option(metavar="PATH", help="Outcomes that are logged on their own.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=YAML", help="Replace a key of params.yaml; repeatable."),
    ] = None,
) -> None:
    """Make a project folder, for a preset or for your own logs."""
    from slaterank.project.presets import parse_setting
    from slaterank.project.proposal import for_logs, for_preset
    from slaterank.project.scaffold import check_vacant, create_project

    if impressions and (preset or data):
        raise SlaterankError("--impressions is for your own logs: leave out --preset and --data.")
    if not impressions and (users or items or events):
        raise SlaterankError("--users, --items and --events go with --impressions: add it.")
    if data and preset in (None, Preset.NEWS):
        raise SlaterankError(
            "--data goes with --preset movielens or metarank: for your own logs use --impressions."
        )
    check_vacant(folder)

    changes = dict(map(parse_setting, settings or []))
    if impressions:
        tables = {"impressions": impressions, "users": users, "items": items, "events": events}
        proposal = for_logs(folder, {name: path for name, path in tables.items() if path}, changes)
    else:
        proposal = for_preset(folder, preset or Preset.NEWS, data, changes)
    create_project(folder, proposal.text)

    for finding in proposal.findings:
        print(finding)
    print(f"Made a project in {folder}.")
    if proposal.unresolved:
        print(
            f"\nFirst settle these in {folder / 'params.yaml'}:", *proposal.unresolved, sep="\n  "
        )
    print("\nNext:", f"cd {shlex.quote(str(folder))}", "dvc repro", "slaterank serve", sep="\n  ")
