"""A network's logits for the rows of a split, their metrics, and their calibration."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from slaterank.evaluation.metrics import auc, mae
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
        """AUC for a binary task, else MAE."""
        observed = ~self.labels[:, task].isnan()
        labels = self.labels[observed, task].cpu().numpy()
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
    """Fit a slope and an intercept to each logit (Platt scaling), on validation rows.

    The intercept also stands in for the position term. A regression output gets the shift that
    zeroes its Huber gradient. A weak prior holds an output with few rows near no change.
    """
    values, weights = (tensor.double() for tensor in heads.targets(scored.labels))
    for output, regression in enumerate(heads.is_regression.tolist()):
        seen = weights[:, output] > 0
        logits, wanted = scored.logits[seen, output].double(), values[seen, output]
        inputs = torch.stack([logits * (not regression), torch.ones_like(logits)], 1)
        change, prior = inputs.new_zeros(2), torch.eye(2).to(inputs)
        for _ in range(NEWTON_STEPS):
            changed = logits + inputs @ change
            expected = changed if regression else changed.sigmoid()
            curvature = torch.ones_like(logits) if regression else expected * (1 - expected)
            gradient = inputs.T @ (expected - wanted).clamp(-1, 1) + change
            hessian = (inputs.T * curvature) @ inputs + prior
            change -= torch.linalg.solve(hessian, gradient).clamp(-0.5, 0.5)
        if change[0] > -1:  # a slope that reverses the order is noise
            heads.slope[output], heads.intercept[output] = 1 + change[0], change[1]
