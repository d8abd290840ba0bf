"""The `slaterank` command. Each module of this package adds its own subcommands."""

import importlib
import pkgutil
import sys

import typer

from slaterank import cli
from slaterank.errors import SlaterankError

app = typer.Typer(
    help="From impression logs to a tuned, slate-aware ranking model in TorchServe.",
    epilog="Example: slaterank init demo && cd demo && dvc repro && slaterank serve",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(cli.__path__):
    if module.name != "main":
        commands = importlib.import_module(f"slaterank.cli.{module.name}")
        app.add_typer(getattr(commands, "app", typer.Typer()))


def main() -> None:
    try:
        app(prog_name="slaterank")
    except SlaterankError as error:
        sys.exit(str(error))
