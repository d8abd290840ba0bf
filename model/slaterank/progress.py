"""Progress bars for long stages."""

from collections.abc import Iterable, Sequence

import rich.progress
from rich.console import Console


def track[Step](steps: Sequence[Step], description: str) -> Iterable[Step]:
    """The steps, with a bar on stderr. Where that is no terminal, a line when they are done."""
    if len(steps) < 2:
        return steps
    return rich.progress.track(steps, description, console=Console(stderr=True))
