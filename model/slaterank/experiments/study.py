"""Comparing methods fairly: equal tuning budgets, the same split and the same seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import msgspec
from joblib import delayed
from rich.table import Table

from slaterank import columns
from slaterank.config import Params
from slaterank.config.model import Model, Tune
from slaterank.errors import SlaterankError
from slaterank.evaluation.pages.study import write_study
from slaterank.evaluation.records import Arm
from slaterank.folder import Project
from slaterank.nn.backbones import backbone_named
from slaterank.training.batches import Batches
from slaterank.training.choosing import choose
from slaterank.training.dataset import Dataset
from slaterank.training.progress import console
from slaterank.training.records import Settings
from slaterank.training.scoring import score_rows
from slaterank.training.tuning import Job, side_by_side

SLATE_METHODS = ("sar", "sar_plus")


@dataclass(frozen=True)
class Plan:
    """Every method meets every backbone. The rest is tried on the first backbone."""

    methods: Sequence[str]
    backbones: Sequence[str]
    slate_encoders: Sequence[str]
    sweep: Sequence[float]  # values of λ
    control: bool
    seeds: int
    budget: Tune


class Run(msgspec.Struct):
    test: dict[str, float]
    seconds: float
    epochs: int


def run(project: Project, params: Params, plan: Plan) -> Table:
    if not project.encoded.is_dir():
        raise SlaterankError("There is no training set yet: run `dvc repro dataset`.")
    _check_names(plan)
    job = Job(project.encoded, params.model)
    arms = list(run_study(job, plan, project.stage("study")))
    kinds = {name: task.kind for name, task in params.tasks.items()}
    return write_study(arms, kinds, project.reports, simulated=params.data.reader == "news")


def run_study(base: Job, plan: Plan, folder: Path) -> Iterator[Arm]:
    """Each finished trial and run is kept in `folder`, so a stopped study goes on where it was.

    The control and the sweep take the tuned settings of the arm that they vary.
    """
    folder.mkdir(parents=True, exist_ok=True)
    budget, base = plan.budget, base.one_of(plan.budget.parallel)

    def tested(job: Job, settings: Settings, swept: float | None = None) -> Arm:
        model = job.model
        settings = settings if swept is None else settings | {"similarity_weight": swept}
        seeded = (job.changed(settings | {"seed": model.seed + 1 + n}) for n in range(plan.seeds))
        runs = list(side_by_side(budget)(delayed(_run)(one, folder) for one in seeded))
        return Arm(
            method=model.method,
            backbone=model.backbone,
            slate_encoder=model.slate_encoder,
            shuffled=job.shuffled,
            swept_weight=swept,
            settings=settings,
            test={task: [run.test[task] for run in runs] for task in runs[0].test},
            seconds=[run.seconds for run in runs],
            epochs=[run.epochs for run in runs],
        )

    for backbone in plan.backbones:
        for method in plan.methods:
            explored = method in SLATE_METHODS and backbone == plan.backbones[0]
            for number, encoder in enumerate(plan.slate_encoders[: None if explored else 1]):
                console.print(f"{method}, {backbone}, {encoder}")
                job = base.changed(
                    {"method": method, "backbone": backbone, "slate_encoder": encoder}
                )
                settings = choose(job, budget, folder).settings[0]
                yield tested(job, settings)
                if explored and number == 0:
                    if plan.control:
                        yield tested(replace(job, shuffled=True), settings)
                    yield from (tested(job, settings, weight) for weight in plan.sweep)


def _run(job: Job, folder: Path) -> Run:
    path = folder / f"{job.digest}.json"
    if not path.exists():
        fitted, data = job.fit(), Dataset.load(job.encoded)
        heads = fitted.objective.heads
        scored = score_rows(
            fitted.objective.predict, Batches(data, columns.TEST, heads), data, columns.TEST
        )
        test = {outcome.name: scored.metric(heads, n) for n, outcome in enumerate(heads.outcomes)}
        run = Run(test, sum(epoch.seconds for epoch in fitted.curve), len(fitted.curve))
        path.with_suffix(".draft").write_bytes(msgspec.json.encode(run))
        path.with_suffix(".draft").replace(path)
    return msgspec.json.decode(path.read_bytes(), type=Run)


def _check_names(plan: Plan) -> None:
    """Before hours of training, not after."""
    for name in plan.backbones:
        backbone_named(name)
    named = {"method": plan.methods, "slate_encoder": plan.slate_encoders}
    for key, names in named.items():
        known = get_args(Model.model_fields[key].annotation)
        if unknown := [name for name in names if name not in known]:
            raise SlaterankError(f"`{unknown[0]}` is no {key}: choose from {', '.join(known)}.")
