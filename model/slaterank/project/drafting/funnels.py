"""Which outcome is a step on the way to another, as a click is to a cart."""

from collections.abc import Mapping

import pandas as pd

from slaterank.config.schema import Task
from slaterank.project.drafting.signs import sign_of

FEWEST_CASES = 10
STRAYS = 0.02  # the share of cases that may lack the earlier step, as logs lose some events
CHANCE = 1e-4  # the most that unrelated outcomes may look like a funnel


def chain(tasks: Mapping[str, Task], labels: pd.DataFrame) -> dict[str, Task]:
    """Give each binary task the rarest of the commoner outcomes that it implies."""
    had = {n: labels[n] == 1 for n, task in tasks.items() if task.kind == "binary" and n in labels}
    steps = sorted((n for n in had if sign_of(tasks[n].column) >= 0), key=lambda n: had[n].sum())
    chained = dict(tasks)
    for name, cases in had.items():
        commoner = (step for step in steps if had[step].sum() > cases.sum())
        if given := next((step for step in commoner if implies(cases, had[step])), None):
            chained[name] = tasks[name].model_copy(update={"given": given})
    return chained


def implies(later: pd.Series[bool], earlier: pd.Series[bool]) -> bool:
    """Whether `later` nearly never comes without `earlier`, and not just because that is common."""
    cases, strays, usual = later.sum(), (later & ~earlier).sum(), earlier.mean()
    is_shown = cases >= FEWEST_CASES and usual**cases <= CHANCE
    return bool(is_shown and strays <= STRAYS * (1 - usual) * cases)
