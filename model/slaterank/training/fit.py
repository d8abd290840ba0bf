"""The fit loop."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from slaterank import columns
from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.nn.embedding import FieldEmbedding
from slaterank.training.batches import Batch, Batches, TrainingBatches
from slaterank.training.cluster import ALONE, Cluster
from slaterank.training.compiling import Step
from slaterank.training.dataset import Dataset
from slaterank.training.hardware import (
    chosen_device,
    keep_freed_memory,
    lower_precision,
    make_repeatable,
    seed_torch,
)
from slaterank.training.objectives import Objective
from slaterank.training.optimizer import Average, Gradients, Optimizer
from slaterank.training.records import Epoch
from slaterank.training.scoring import calibrate, score_rows

Through = Callable[[Iterable[Batch], int], Iterable[Batch]]
"""Each pass's batches go through such a function, which may count or change them."""

SETTLED_RATE = 1 / 3  # of the learning rate, for layers that have been fitted already
MIN_GAIN = 3e-4  # as a share of the score


@dataclass(frozen=True)
class Fit[ObjectiveT: Objective]:
    objective: ObjectiveT  # its best epoch's average, calibrated, in eval mode on the CPU
    curve: list[Epoch]

    @property
    def score(self) -> float:
        return max(epoch.valid_score for epoch in self.curve)


def _unchanged(batches: Iterable[Batch], steps: int) -> Iterable[Batch]:
    return batches


class Passes[ObjectiveT: Objective]:
    """Training on the rows of one split, with the average of its weights."""

    def __init__(
        self, objective: ObjectiveT, data: Dataset, model: Model, split: str, cluster: Cluster
    ) -> None:
        make_repeatable(model, cluster.size)
        keep_freed_memory()
        self.objective, self.cluster = objective.to(chosen_device(model)), cluster
        whole = objective.trains_on_slates
        self.batches = TrainingBatches(
            data,
            objective.heads,
            model,
            cluster.rank,
            cluster.size,
            whole_slates=whole,
            split=split,
        )
        self.average = Average(objective, model.averaging, self.batches.steps)
        self.optimizer = Optimizer(objective, model, cluster, self.batches.epoch_steps)
        lower_precision(objective.train(), model)
        self.step = Step(self._differentiate, model, self.batches.row_count // cluster.size)

    def run(self, through: Through = _unchanged) -> float:
        """One pass. It returns the tasks' loss for a row."""
        optimizer, average = self.optimizer, self.average
        total = torch.zeros((), device=self.batches.device)
        for batch in through(self.batches, self.batches.steps):
            loss, gradients = self.step(batch, (optimizer.steps + 1) % self.objective.interval == 0)
            optimizer.step(gradients)
            total += loss
            if optimizer.steps % average.interval == 0:
                average.update()
        average.update()
        for module in average.module.modules():
            if isinstance(module, FieldEmbedding):
                module.fill_untrained()
        mean = self.cluster.agreed(float(total) * self.cluster.size / self.batches.row_count)
        if not math.isfinite(mean):
            raise SlaterankError("Training diverged: lower model.learning_rate.")
        return mean

    def _differentiate(self, batch: Batch, full: bool) -> tuple[Tensor, Gradients]:
        loss = self.objective(batch, full)
        return loss.tasks.detach(), self.optimizer.gradients(loss.total)


def fit[ObjectiveT: Objective](
    objective: ObjectiveT,
    data: Dataset,
    model: Model,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    through: Through = _unchanged,
    cluster: Cluster = ALONE,
) -> Fit[ObjectiveT]:
    """Train until the validation score stops improving."""
    passes = Passes(objective, data, model, columns.TRAIN, cluster)
    validation = Batches(data, columns.VALID, objective.heads, whole_slates=objective.needs_slate)
    average, best = passes.average.module, None
    curve: list[Epoch] = []
    for number in range(1, model.epochs + 1):
        start, train_loss = time.perf_counter(), passes.run(through)
        scored = score_rows(average.predict, validation, data)
        score = cluster.agreed(scored.score(average.heads))
        if all(score > epoch.valid_score for epoch in curve):
            best = copy.deepcopy(average), scored
        seconds = time.perf_counter() - start
        curve.append(Epoch(number, train_loss, scored.loss(average.heads), score, seconds))
        on_epoch(curve[-1])
        if _has_stalled([epoch.valid_score for epoch in curve], model.patience):
            break
    assert best
    calibrate(best[0].heads, best[1])
    return Fit(best[0].cpu(), curve)


def go_on[ObjectiveT: Objective](
    objective: ObjectiveT, data: Dataset, model: Model, split: str
) -> ObjectiveT:
    """A copy that has made one pass through a held-out split."""
    seed_torch(model)
    model = model.model_copy(update={"learning_rate": model.learning_rate * SETTLED_RATE})
    passes = Passes(copy.deepcopy(objective), data, model, split, ALONE)
    passes.run()
    return passes.average.module.cpu()


def _has_stalled(scores: list[float], patience: int) -> bool:
    if len(scores) <= patience:
        return False
    before = max(scores[:-patience])
    return max(scores[-patience:]) <= before + MIN_GAIN * abs(before)
