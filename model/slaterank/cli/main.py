"""The `slaterank` command. Each module of this package adds its own subcommands."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

import typer

from slaterank.cli import abtest, experiment, feedback, init, model, service, stage, study
from slaterank.errors import SlaterankError

# How long torch's idle threads spin, if `model.threads` is over 1. Its default stalls training on a
# busy machine. With much less they fall asleep within a step, and a virtual machine wakes slowly.
SPIN_COUNT = "50000"

app = typer.Typer(
    help="From impression logs to a tuned, slate-aware ranking model in TorchServe.",
    epilog="Example: slaterank init demo && cd demo && dvc repro && slaterank serve",
    context_settings={"max_content_width": 100},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in init, service, model, feedback, experiment, study, abtest, stage:
    app.add_typer(module.app)


def main() -> None:
    os.environ.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)
    sys.path.append(str(Path.cwd()))  # for a backbone in the project's folder
    gc.set_threshold(100_000)  # else a quarter of the time to import Feast or torch is collections
    status = 1
    atexit.register(lambda: _leave(status))  # the first to be registered runs last
    try:
        app(prog_name="slaterank")
    except SlaterankError as error:
        sys.exit(str(error))
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else bool(ending.code)
        raise


def _leave(status: int) -> None:
    """Else Python takes over a second to collect those libraries on its way out."""
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
