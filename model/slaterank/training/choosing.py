"""What the `tune` stage decides: the settings, and which fits `train` need not repeat."""

import shutil
from pathlib import Path
from typing import NamedTuple

from slaterank.columns import TRAIN
from slaterank.config.model import Tune
from slaterank.training.dataset import Dataset
from slaterank.training.progress import show_trial
from slaterank.training.records import Settings, Trial
from slaterank.training.slate_terms import from_the_data
from slaterank.training.tuning import Job, fit_folder, tune

MOST_TRIALS, TRIAL_ROWS, ONE_FIT_ROWS = 8, 400_000, 5_000_000


class Choice(NamedTuple):
    trials: list[Trial]
    settings: list[Settings]  # the best, and perhaps the second best


def choose(job: Job, budget: Tune, folder: Path, fits: Path | None = None) -> Choice:
    """The fits of the chosen trials go into `fits`, as `0` and `1`, if this run has made them."""
    data = Dataset.load(job.encoded)
    given = from_the_data(data, job.model)
    if budget.trials is None:
        budget = budget.model_copy(update={"trials": trials_for(int(data.holds(TRAIN).sum()))})
    job = job.changed(given).one_of(budget.parallel)
    trials = tune(job, budget, folder, show_trial)
    complete = [trial for trial in trials if trial.state == "complete"]
    best = sorted(complete, key=lambda trial: -(trial.valid_score or 0))[:2]
    for place, trial in enumerate(best):
        if fits and (made := fit_folder(folder, job.digest, trial.number)).exists():
            fits.mkdir(parents=True, exist_ok=True)
            made.rename(fits / str(place))
    for spare in folder.glob(fit_folder(folder, "*", "*").name):
        shutil.rmtree(spare, ignore_errors=True)
    return Choice(trials, [given | trial.settings for trial in best] or [given])


def trials_for(rows: int) -> int:
    """Other settings gain little over the defaults, so they are tried only where that is cheap.
    Two trials are one round on two cores. On a large log, a second seed gains too little."""
    if rows >= ONE_FIT_ROWS:
        return 0
    return min(MOST_TRIALS, max(2, TRIAL_ROWS // max(rows, 1) // 2 * 2))
