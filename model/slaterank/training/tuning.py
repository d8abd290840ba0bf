"""Tuning with Optuna, on validation data only.

Trials run in rounds, side by side. A round's settings and pruning depend only on earlier rounds,
so the result does not depend on which process is quicker. The study is a journal file named by a
digest of its inputs: a killed run resumes it, and several runs can share it.
"""

import inspect
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import optuna
from filelock import FileLock, Timeout
from joblib import Parallel, cpu_count, delayed
from optuna.trial import FrozenTrial, TrialState

import slaterank
from slaterank.config.model import Model, Tune
from slaterank.errors import SlaterankError
from slaterank.features.encoding import Encoder
from slaterank.nn.backbones import backbone_named
from slaterank.training.batches import with_other_slates
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.compiling import may_compile
from slaterank.training.dataset import Dataset
from slaterank.training.digest import digest
from slaterank.training.fit import Fit, fit
from slaterank.training.hardware import chosen_device, threads_each
from slaterank.training.journal import journal_storage
from slaterank.training.objectives import Baseline, new_objective
from slaterank.training.records import CURVE, Epoch, Settings, Trial
from slaterank.training.search_space import first_trials, suggest

FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
RANDOM_TRIALS = 4
GRACE_EPOCHS = 3  # before a trial can be pruned


@dataclass(frozen=True)
class Job:
    """A model to train on an encoded data set; `shuffled` hands every row another's slate."""

    encoded: Path
    model: Model
    shuffled: bool = False

    def changed(self, settings: Settings) -> Self:
        return replace(self, model=self.model.model_copy(update=settings))

    def one_of(self, jobs: int) -> Self:
        """With its share of the cores, when so many run side by side."""
        threads = threads_each(self.model, jobs)
        return self if threads == self.model.threads else self.changed({"threads": threads})

    def fit(self, on_epoch: Callable[[Epoch], None] = lambda epoch: None) -> Fit[Baseline]:
        data, model = Dataset.load(self.encoded), self.model
        objective = new_objective(data.encoder.layout, model)
        if self.shuffled:
            return fit(objective, data, model, on_epoch, lambda b, _: map(with_other_slates, b))
        return fit(objective, data, model, on_epoch)

    @cached_property
    def digest(self) -> str:
        """Of all that decides the result: the settings, the data and the training code."""
        later = {"rerank", "processes", "warm_start", "trains_through"}
        settings = self.model.model_dump_json(exclude=later)
        code = Path(slaterank.__file__).parent
        sources = sorted([*code.glob("nn/*.py"), *code.glob("training/*.py")])
        own = Path(inspect.getfile(backbone_named(self.model.backbone)))
        files = [*sorted(self.encoded.iterdir()), *sources, own]
        return digest(f"{settings}{self.shuffled}".encode(), files)


class EarlierRoundsPruner(optuna.pruners.BasePruner):
    """Prunes a trial that is behind the median of earlier rounds' complete trials at its epoch."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        epoch = trial.last_step or 0
        rivals = [
            max(score for step, score in rival.intermediate_values.items() if step <= epoch)
            for rival in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            if rival.number < trial.user_attrs["round"]
        ]
        if epoch < GRACE_EPOCHS or not rivals:
            return False
        # Allow for a slow starter: one more epoch like its last might catch up.
        scores = trial.intermediate_values
        hope = max(*scores.values(), 2 * scores[epoch] - scores[epoch - 1])
        return hope < statistics.median(rivals)


def tune(
    job: Job, budget: Tune, folder: Path, on_trial: Callable[[Trial], None] = lambda trial: None
) -> list[Trial]:
    """Run the trials that the budget still lacks, and return all that have finished."""
    if not budget.trials:
        return []
    chosen_device(job.model)  # inside a trial, these errors would pass for bad settings
    may_compile(job.model)
    folder.mkdir(parents=True, exist_ok=True)
    job = job.one_of(budget.parallel)
    journal = folder / f"{job.digest}.journal"
    with side_by_side(budget) as workers:
        while True:
            with ExitStack() as claims:
                numbers = _begin_round(job, budget, journal, claims)
                runs = (delayed(_run)(job, journal, number) for number in numbers)
                for trial in workers(runs):
                    on_trial(trial)
            if not numbers and not _wait_for_others(journal):
                trials = _open(journal).get_trials(states=FINISHED)[: budget.trials]
                return [_record(trial) for trial in trials]


def side_by_side(budget: Tune) -> Parallel:
    return Parallel(min(budget.parallel, cpu_count()), return_as="generator")


def fit_folder(folder: Path, digest: str, number: int | str) -> Path:
    """Where a trial leaves its network and its learning curve."""
    return folder / f"{digest}.{number}.fit"


def _open(journal: Path, seed: int = 0) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna.create_study(
        storage=journal_storage(journal),
        sampler=optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=RANDOM_TRIALS),
        pruner=EarlierRoundsPruner(),
        study_name="slaterank",
        direction="maximize",
        load_if_exists=True,
    )


def _claim(journal: Path, number: int) -> FileLock:
    """Held while a trial runs. The system frees it if its process is killed."""
    return FileLock(journal.with_suffix(f".{number}.claim"))


def _begin_round(job: Job, budget: Tune, journal: Path, claims: ExitStack) -> list[int]:
    with FileLock(journal.with_suffix(".round")):
        study = _open(journal)
        if not study.trials:
            for settings in first_trials(job.model):
                study.enqueue_trial(settings)
        for left in study.get_trials(states=[TrialState.RUNNING]):
            try:
                with _claim(journal, left.number).acquire(blocking=False):
                    study.tell(left.number, state=TrialState.FAIL)
                    study.enqueue_trial(left.params, left.user_attrs)
            except Timeout:
                continue
        begun = len(study.get_trials(states=[*FINISHED, TrialState.RUNNING]))
        study = _open(journal, seed=job.model.seed * 1000 + begun)
        trials = [study.ask() for _ in range(min(budget.parallel, (budget.trials or 0) - begun))]
        for place, trial in enumerate(trials, begun):
            claims.enter_context(_claim(journal, trial.number))
            trial.set_user_attr("round", trials[0].number)
            trial.set_user_attr("place", place := trial.user_attrs.get("place", place))
            trial.set_user_attr("settings", suggest(trial, job.model, place))
        return [trial.number for trial in trials]


def _wait_for_others(journal: Path) -> bool:
    running = _open(journal).get_trials(states=[TrialState.RUNNING])
    for trial in running:
        with _claim(journal, trial.number):
            pass
    return bool(running)


def _run(job: Job, journal: Path, number: int) -> Trial:
    study = _open(journal)
    trial = optuna.Trial(study, number)  # a journal with one study uses numbers as ids

    def report(epoch: Epoch) -> None:
        trial.report(epoch.valid_score, epoch.epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    try:
        fitted = job.changed(trial.user_attrs["settings"]).fit(report)
    except optuna.TrialPruned, SlaterankError:
        return _record(study.tell(number, state=TrialState.PRUNED))
    folder = fit_folder(journal.parent, journal.stem, number)
    Checkpoint(Encoder.load(job.encoded), fitted.objective).save(folder)
    (folder / CURVE).write_bytes(msgspec.json.encode(fitted.curve))
    return _record(study.tell(number, fitted.score))


def _record(trial: FrozenTrial) -> Trial:
    score = max(trial.intermediate_values.values(), default=None)
    seconds = trial.duration.total_seconds() if trial.duration else 0.0
    state, settings = trial.state.name.lower(), trial.user_attrs["settings"]
    return Trial(trial.number, state, score, settings, seconds, trial.last_step or 0)
