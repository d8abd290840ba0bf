"""The fit loop."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from slaterank import columns
from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.training.batches import Batch, Batches, TrainingBatches
from slaterank.training.cluster import ALONE, Cluster
from slaterank.training.dataset import Dataset
from slaterank.training.hardware import (
    chosen_device,
    keep_freed_memory,
    lower_precision,
    make_repeatable,
)
from slaterank.training.objectives import Objective
from slaterank.training.optimizer import Average, Gradients, Optimizer
from slaterank.training.records import Epoch
from slaterank.training.replay import Replay
from slaterank.training.scoring import calibrate, score_rows

ObjectiveT = TypeVar("ObjectiveT", bound=Objective)

MIN_GAIN = 3e-4  # as a share of the score


@dataclass(frozen=True)
class Fit(Generic[ObjectiveT]):
    objective: ObjectiveT  # its best epoch's average, calibrated, in eval mode on the CPU
    curve: list[Epoch]

    @property
    def score(self) -> float:
        return max(epoch.valid_score for epoch in self.curve)


def fit(
    objective: ObjectiveT,
    data: Dataset,
    model: Model,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    through: Callable[[Iterable[Batch], int], Iterable[Batch]] = lambda batches, steps: batches,
    cluster: Cluster = ALONE,
) -> Fit[ObjectiveT]:
    """Train until the validation score stops improving.

    Each epoch's batches pass `through` a function that may count or change them.
    """
    device = chosen_device(model)
    make_repeatable(model, cluster.size)
    keep_freed_memory()
    objective.to(device)
    training = TrainingBatches(
        data,
        objective.heads,
        model,
        cluster.rank,
        cluster.size,
        whole_slates=objective.trains_on_slates,
    )
    validation = Batches(data, columns.VALID, objective.heads, whole_slates=objective.needs_slate)
    average = Average(objective, model.averaging, training.steps)
    optimizer = Optimizer(objective, model, cluster, training.steps)
    lower_precision(objective, model)

    @Replay
    def differentiate(full: bool, *batch: Tensor) -> tuple[Tensor, Gradients]:
        loss = objective(Batch(*batch), full)
        return loss.tasks.detach(), optimizer.gradients(loss.total)

    curve: list[Epoch] = []
    best = None
    for number in range(1, model.epochs + 1):
        start, total = time.perf_counter(), torch.zeros((), device=device)
        for batch in through(training, training.steps):
            loss, gradients = differentiate((optimizer.steps + 1) % objective.interval == 0, *batch)
            optimizer.step(gradients)
            total += loss
            if optimizer.steps % average.interval == 0:
                average.update()
        average.update()
        train_loss = cluster.agreed(float(total) * cluster.size / training.row_count)
        if not math.isfinite(train_loss):
            raise SlaterankError("Training diverged: lower model.learning_rate.")
        scored = score_rows(average.module.predict, validation, data)
        heads = average.module.heads
        score = cluster.agreed(scored.score(heads))
        if all(score > epoch.valid_score for epoch in curve):
            best = copy.deepcopy(average.module), scored
        seconds = time.perf_counter() - start
        curve.append(Epoch(number, train_loss, scored.loss(heads), score, seconds))
        on_epoch(curve[-1])
        if _has_stalled([epoch.valid_score for epoch in curve], model.patience):
            break
    assert best
    calibrate(best[0].heads, best[1])
    return Fit(best[0].cpu(), curve)


def _has_stalled(scores: list[float], patience: int) -> bool:
    if len(scores) <= patience:
        return False
    before = max(scores[:-patience])
    return max(scores[-patience:]) <= before + MIN_GAIN * abs(before)
