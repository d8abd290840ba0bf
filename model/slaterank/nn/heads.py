"""From logits to each task's loss and prediction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slaterank.features.layout import Outcome

LEAST_CHANCE = 1e-9


class Targets(NamedTuple):
    values: Tensor  # [..., outputs]
    weights: Tensor  # [..., outputs]: ω of equation 14, and 0 where there is no label


class Heads(nn.Module):
    """Binary and graded tasks have the cross entropy, and regression the Huber loss.

    A graded task is a binary one for each level, and predicts the expected level. Regression is
    learned from bounded labels on a standard scale, and predicts in the label's own unit.
    """

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        super().__init__()
        self.outcomes = list(outcomes)
        self.has_regression = any(outcome.kind == "regression" for outcome in outcomes)
        regression = [o.kind == "regression" for o in outcomes for _ in range(o.outputs)]
        units = torch.block_diag(*(torch.tensor(_steps(o)).unsqueeze(1) for o in outcomes))
        self.is_regression = nn.Buffer(torch.tensor(regression), persistent=False)
        self.units = nn.Buffer(units, persistent=False)  # [outputs, tasks]
        self.origins = nn.Buffer(torch.tensor([_origin(o) for o in outcomes]), persistent=False)
        self.floors = nn.Buffer(torch.tensor([o.lowest for o in outcomes]), persistent=False)
        self.slope = nn.Buffer(torch.ones(len(regression)))
        self.intercept = nn.Buffer(torch.zeros(len(regression)))

    def targets(self, labels: Tensor, rows: Tensor | None = None) -> Targets:
        """labels [..., tasks], NaN where there is none; rows [...]: the weight of each"""
        values, weights = [], []
        for outcome, label in zip(self.outcomes, labels.split(1, -1), strict=True):
            if outcome.kind == "graded":
                value = (label >= label.new_tensor(outcome.levels[1:])).float()
            else:
                bounded = label.clamp(*outcome.bounds)
                value = ((bounded - _origin(outcome)) / _steps(outcome)[0]).nan_to_num()
            values.append(value)
            weights.append(~label.isnan().expand_as(value) * outcome.loss_weight / outcome.outputs)
        each = 1 if rows is None else rows.unsqueeze(-1)
        return Targets(torch.cat(values, -1), torch.cat(weights, -1) * each)

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """The weighted sum of the tasks' losses over all rows. logits [..., outputs]"""
        values, weights = targets
        if not self.has_regression:
            return functional.binary_cross_entropy_with_logits(
                logits, values, weights, reduction="sum"
            )
        entropy = functional.binary_cross_entropy_with_logits(logits, values, reduction="none")
        huber = functional.huber_loss(logits, values, reduction="none")
        return (torch.where(self.is_regression, huber, entropy) * weights).sum()

    def listwise_loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """The cross entropy of picking a slate's positives, for a first task that is binary.

        An item is picked in proportion to its probability, so the calibrated prediction is this
        loss's optimum too (Bai et al., 2023, arXiv:2211.01494). logits [slates, items, outputs]
        """
        values, weights = (each[..., 0] for each in targets)
        chances = (logits[..., 0].sigmoid() * weights).clamp(min=LEAST_CHANCE)
        return -((chances / chances.sum(1, keepdim=True)).log() * values * weights).sum()

    def expected(self, logits: Tensor) -> Tensor:
        """The target that each logit stands for; a teacher's are the student's soft labels."""
        return torch.where(self.is_regression, logits, logits.sigmoid())

    def forward(self, logits: Tensor) -> Tensor:
        """logits [..., outputs] -> calibrated predictions [..., tasks]"""
        expected = self.expected(logits * self.slope + self.intercept)
        return torch.maximum(expected @ self.units + self.origins, self.floors)


class Score(nn.Module):
    """Equation 4: a weighted sum of what each task is expected to yield per impression.

    That is its prediction times the chance of each step of the funnel that leads to it.
    """

    def __init__(self, outcomes: Sequence[Outcome], weights: Mapping[str, float | None]) -> None:
        super().__init__()
        names = [outcome.name for outcome in outcomes]
        before = torch.zeros(len(names), len(names))  # [step, task]
        for task, outcome in enumerate(outcomes):
            if outcome.given:
                before[names.index(outcome.given), task] = 1
        self.before = nn.Buffer(before)
        self.weights = nn.Buffer(torch.tensor([o.score_weight(weights[o.name]) for o in outcomes]))
        self.depth = sum(bool(before.matrix_power(n + 1).any()) for n in range(len(names)))

    def forward(self, predictions: Tensor) -> Tensor:
        """[..., tasks] -> [...]"""
        yields, first = predictions, 1 - self.before.sum(0)
        for _ in range(self.depth):
            yields = predictions * (first + yields @ self.before)
        return (yields @ self.weights.unsqueeze(1)).squeeze(-1)


def base_logits(outcomes: Sequence[Outcome]) -> Tensor:
    """[outputs]: a binary task starts at its rate, so a rare one does not upset shared layers."""
    rates = [o.mean if o.kind == "binary" else 0.5 for o in outcomes for _ in range(o.outputs)]
    return torch.tensor(rates).logit(1e-5)


def _origin(outcome: Outcome) -> float:
    if outcome.kind == "graded":
        return outcome.levels[0]
    return outcome.center if outcome.kind == "regression" else 0.0


def _steps(outcome: Outcome) -> list[float]:
    """What each output adds to the prediction, in the label's unit, when it goes up by one."""
    if outcome.kind == "graded":
        return torch.tensor(outcome.levels).diff().tolist()
    return [outcome.scale if outcome.kind == "regression" else 1.0]
