"""What the `tune` stage decides: the settings, and which fits `train` need not repeat."""

import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from slaterank.columns import TRAIN
from slaterank.config.model import Model, Tune
from slaterank.training.dataset import Dataset
from slaterank.training.progress import show_trial
from slaterank.training.records import Settings, Trial
from slaterank.training.slate_terms import from_the_data
from slaterank.training.tuning import Job, fit_folder, tune

MOST_TRIALS, TRIAL_ROWS, ONE_FIT_ROWS = 8, 400_000, 5_000_000
LONG_EPOCHS, WIDE, WIDE_GAIN = 5, 48, 1e-3  # the gain, as a share, must repay slower requests


class Choice(NamedTuple):
    trials: list[Trial]
    settings: list[Settings]  # the best, and perhaps the second best


def choose(job: Job, budget: Tune, folder: Path, fits: Path | None = None) -> Choice:
    """The fits of the chosen trials go into `fits`, as `0` and `1`, if this run has made them."""
    data = Dataset.load(job.encoded)
    given = from_the_data(data, job.model)
    job, trials = job.changed(given).one_of(budget.parallel), list[Trial]()

    def best_of(job: Job, count: int) -> list[tuple[Trial, Path]]:
        def numbered(trial: Trial) -> Trial:
            return msgspec.structs.replace(trial, number=first + trial.number)

        first, own = len(trials), budget.model_copy(update={"trials": count})
        found = tune(job, own, folder, lambda trial: show_trial(numbered(trial)))
        trials.extend(map(numbered, found))
        complete = sorted((t for t in found if t.state == "complete"), key=_score, reverse=True)
        return [(trial, fit_folder(folder, job.digest, trial.number)) for trial in complete[:2]]

    count = trials_for(int(data.holds(TRAIN).sum())) if budget.trials is None else budget.trials
    best = best_of(job, count)
    if budget.trials is None and count == 2 and best and _wants_room(best[0][0], job.model):
        wide = best_of(job.changed({"embedding_dim": WIDE}), 2)
        if wide and _score(wide[0][0]) > _score(best[0][0]) * (1 + WIDE_GAIN):
            best = wide
    for place, (_, made) in enumerate(best):
        if fits and made.exists():
            fits.mkdir(parents=True, exist_ok=True)
            made.rename(fits / str(place))
    for spare in folder.glob(fit_folder(folder, "*", "*").name):
        shutil.rmtree(spare, ignore_errors=True)
    return Choice(trials, [given | trial.settings for trial, _ in best] or [given])


def trials_for(rows: int) -> int:
    """Other settings gain little over the defaults, so they are tried only where that is cheap.
    Two trials are one round on two cores. On a large log, a second seed gains too little."""
    if rows >= ONE_FIT_ROWS:
        return 0
    return min(MOST_TRIALS, max(2, TRIAL_ROWS // max(rows, 1) // 2 * 2))


def _wants_room(trial: Trial, model: Model) -> bool:
    """Wider embeddings only harm a network that overfits within a few epochs."""
    return trial.epochs >= LONG_EPOCHS and 2 * model.embedding_dim <= WIDE


def _score(trial: Trial) -> float:
    return trial.valid_score or 0.0
