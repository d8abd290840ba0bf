"""A network's logits for the rows of a split, their metrics, and their calibration."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from slaterank.metrics import auc, mae
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batch
from slaterank.training.dataset import Dataset

NEWTON_STEPS = 10


class Scored(NamedTuple):
    """In the dataset's order."""

    rows: Tensor  # [rows]: indices into the dataset
    logits: Tensor  # [rows, outputs]
    labels: Tensor  # [rows, tasks]

    def loss(self, heads: Heads) -> float:
        return float(heads.loss(self.logits, heads.targets(self.labels))) / len(self.rows)

    def metric(self, heads: Heads, task: int) -> float:
        """AUC for a binary task, else MAE against the bounded labels."""
        observed = ~self.labels[:, task].isnan()
        labels = self.labels[observed, task].clamp(*heads.outcomes[task].bounds).cpu().numpy()
        predictions = heads(self.logits)[observed, task].cpu().numpy()
        return (auc if heads.outcomes[task].kind == "binary" else mae)(labels, predictions)

    def score(self, heads: Heads) -> float:
        """The first task's metric, signed so that more is better."""
        return self.metric(heads, 0) * (1 if heads.outcomes[0].kind == "binary" else -1)


@torch.no_grad()
def score_rows(
    logits: Callable[[Batch], Tensor], batches: Iterable[Batch], data: Dataset
) -> Scored:
    found_rows, found_logits = [], []
    for batch in batches:
        counted = batch.counted > 0
        found_rows.append(batch.rows[counted.cpu()])
        found_logits.append(logits(batch)[counted])
    rows, order = torch.cat(found_rows).sort()
    ordered = torch.cat(found_logits)[order]
    return Scored(rows, ordered, data.labels[rows].to(ordered.device))


def calibrate(heads: Heads, scored: Scored) -> None:
    """Fit a slope and an intercept to each output, on validation rows.

    That is Platt scaling for a logit. For regression it is least squares: the Huber loss aims near
    the median, and the score needs the mean. The intercept also stands in for the position term.
    """
    values, weights = (tensor.double() for tensor in heads.targets(scored.labels))
    for output, regression in enumerate(heads.is_regression.tolist()):
        seen = weights[:, output] > 0
        logits, wanted = scored.logits[seen, output].double(), values[seen, output]
        slope, intercept = _line(logits, logits, wanted, regression)
        if slope <= 0:  # to reverse the order would be to trust noise
            slope, intercept = _line(logits, torch.zeros_like(logits), wanted, regression)
        heads.slope[output], heads.intercept[output] = slope, intercept


def _line(logits: Tensor, sloped: Tensor, wanted: Tensor, regression: bool) -> tuple[float, float]:
    """By Newton's method. A weak prior holds an output with few rows near no change."""
    inputs = torch.stack([sloped, torch.ones_like(logits)], 1)
    change, prior = inputs.new_zeros(2), torch.eye(2).to(inputs)
    for _ in range(NEWTON_STEPS):
        changed = logits + inputs @ change
        expected = changed if regression else changed.sigmoid()
        curvature = torch.ones_like(logits) if regression else expected * (1 - expected)
        gradient = inputs.T @ (expected - wanted) + change
        step = torch.linalg.solve((inputs.T * curvature) @ inputs + prior, gradient)
        change -= step if regression else step / max(1.0, float(step.abs().max()))
    return 1 + float(change[0]), float(change[1])
