"""A network's logits for the rows of a split, their metrics, and their calibration."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from slaterank.columns import VALID
from slaterank.features.layout import Outcome
from slaterank.metrics import auc, mae, selection_score
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batch
from slaterank.training.dataset import Dataset

NEWTON_STEPS = 10
ENOUGH_OUTCOMES = 100  # of the rarer sort in training, for a task's own slope to be half trusted


class Scored(NamedTuple):
    """In the dataset's order."""

    rows: Tensor  # [rows]: indices into the dataset
    logits: Tensor  # [rows, outputs]
    labels: Tensor  # [rows, tasks]
    weights: Tensor  # [rows]
    slates: Tensor  # [rows]

    def loss(self, heads: Heads) -> float:
        targets = heads.targets(self.labels, self.weights)
        return float(heads.loss(self.logits, targets)) / len(self.rows)

    def metric(self, heads: Heads, task: int) -> float:
        """AUC for a binary task, else MAE against the bounded labels."""
        observed = ~self.labels[:, task].isnan()
        labels = self.labels[observed, task].clamp(*heads.outcomes[task].bounds).cpu().numpy()
        predictions = heads(self.logits)[observed, task].cpu().numpy()
        return (auc if heads.outcomes[task].kind == "binary" else mae)(labels, predictions)

    def score(self, heads: Heads) -> float:
        """The first task's `selection_score`."""
        observed = ~self.labels[:, 0].isnan().cpu()
        labels, predictions = self.labels[:, 0].clamp(*heads.outcomes[0].bounds), heads(self.logits)
        found = labels, predictions[:, 0], self.slates
        return selection_score(*(each.cpu()[observed].numpy() for each in found))


@torch.no_grad()
def score_rows(
    logits: Callable[[Batch], Tensor], batches: Iterable[Batch], data: Dataset, split: str = VALID
) -> Scored:
    found_rows, found_logits = [], []
    for batch in batches:
        counted = batch.counted > 0
        found_rows.append(batch.rows[counted.cpu()])
        found_logits.append(logits(batch)[counted])
    rows, order = torch.cat(found_rows).sort()
    ordered = torch.cat(found_logits)[order]
    labels, weights = data.labels_of(rows, split), data.weight[rows]
    labels, weights = labels.to(ordered.device), weights.to(ordered.device)
    return Scored(rows, ordered, labels, weights, data.slates_of(rows))


def calibrate(heads: Heads, scored: Scored) -> None:
    """Fit a slope and an intercept to each output, on validation rows.

    That is Platt scaling for a logit. For regression it is least squares: the Huber loss aims near
    the median, and the score needs the mean. The intercept also stands in for the position term.
    A task that had few outcomes to learn from starts from a flat line: what it has learnt is noise.
    """
    for output, (outcome, logits, rows) in enumerate(_by_output(heads, scored)):
        regression = outcome.kind == "regression"
        trust = 1 if outcome.rarer is None else outcome.rarer / (outcome.rarer + ENOUGH_OUTCOMES)
        middle = float(logits.mean())
        start, spread = middle + trust * (logits - middle), logits - middle
        steeper, higher = _change(start, spread * trust, rows, regression)
        if steeper <= -1:  # to reverse the order would be to trust noise
            steeper, higher = _change(start, spread * 0, rows, regression)
        slope = trust * (1 + steeper)
        heads.slope[output], heads.intercept[output] = slope, middle * (1 - slope) + higher


def recenter(heads: Heads, scored: Scored, wanted: Tensor | None = None) -> None:
    """Fit the intercepts alone: to the outcomes, or to `wanted` [rows, outputs] in their place."""
    for output, (outcome, logits, (values, weights)) in enumerate(_by_output(heads, scored)):
        start = logits * heads.slope[output] + heads.intercept[output]
        rows = [values if wanted is None else wanted[:, output], weights]
        heads.intercept[output] += _change(start, start * 0, rows, outcome.kind == "regression")[1]


def _by_output(heads: Heads, scored: Scored) -> Iterator[tuple[Outcome, Tensor, list[Tensor]]]:
    """Each output's task, its logits, and its targets with their weights."""
    targets = heads.targets(scored.labels, scored.weights / scored.weights.mean())
    values, weights = (tensor.double() for tensor in targets)
    outcomes = [outcome for outcome in heads.outcomes for _ in range(outcome.outputs)]
    for output, outcome in enumerate(outcomes):
        own = weights[:, output] * outcome.outputs / (outcome.loss_weight or 1)
        yield outcome, scored.logits[:, output].double(), [values[:, output], own]


def _change(logits: Tensor, sloped: Tensor, rows: list[Tensor], regression: bool) -> list[float]:
    """By Newton's method. A weak prior holds an output with few rows near no change."""
    wanted, weights = rows
    inputs = torch.stack([sloped, torch.ones_like(logits)], 1)
    change, prior = inputs.new_zeros(2), torch.eye(2).to(inputs)
    for _ in range(NEWTON_STEPS):
        changed = logits + inputs @ change
        expected = changed if regression else changed.sigmoid()
        curvature = weights if regression else weights * expected * (1 - expected)
        gradient = inputs.T @ (weights * (expected - wanted)) + change
        step = torch.linalg.solve((inputs.T * curvature) @ inputs + prior, gradient)
        change -= step if regression else step / max(1.0, float(step.abs().max()))
    return change.tolist()
