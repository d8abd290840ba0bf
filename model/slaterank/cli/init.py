"""`slaterank init`."""

import os
import shlex
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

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
        Preset | None, typer.Option(help="A built-in data set; by default `news`, a simulation.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The files of the preset `movielens` or `metarank`.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=YAML", help="Replace a dotted key; repeatable."),
    ] = None,
) -> None:
    """Make a project folder, for a preset or for your own logs."""
    from slaterank.pipeline.presets import parse_setting, preset_text, replace_keys
    from slaterank.pipeline.scaffold import create_project

    changes = dict(map(parse_setting, settings or []))
    if data:
        changes = {"data.impressions": os.path.relpath(data, folder.resolve())} | changes
    create_project(folder, replace_keys(preset_text(preset or Preset.NEWS), changes))
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro && slaterank serve")
