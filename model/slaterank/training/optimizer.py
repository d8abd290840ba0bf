"""Steps whose cost does not depend on the size of the embedding tables."""

import copy
import math

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.features.layout import PADDING
from slaterank.nn.embedding import FieldEmbedding
from slaterank.training.cluster import Cluster

BETAS = 0.9, 0.999
WARM_UP_STEPS = 20
UPDATES_PER_EPOCH = 16
PRIOR_SQUARES = 100.0  # about what a few thousand rows add

Lookups = list[tuple[Tensor, Tensor]]  # for each: rows [n], with repeats, and gradients [n, dim]
Gradients = tuple[Tensor, list[Lookups]]  # of the dense layers as one vector, and of each table


class Optimizer:
    def __init__(
        self, module: nn.Module, model: Model, cluster: Cluster, steps: int = 1000
    ) -> None:
        """`steps` make an epoch."""
        self.parameters = [
            parameter for parameter in module.parameters() if parameter.requires_grad
        ]
        self.dense = FlatAdam(self.parameters, model.learning_rate, model.weight_decay / steps)
        self.tables = [
            RowAdagrad(embedding, model)
            for embedding in module.modules()
            if isinstance(embedding, FieldEmbedding) and embedding.runs
        ]
        self.cluster, self.steps = cluster, 0

    def gradients(self, loss: Tensor) -> Gradients:
        """It takes the lookups that the tables have noted since the last call."""
        lookups = [each.table.take_lookups() for each in self.tables]
        leaves = [*self.parameters, *(vectors for table in lookups for _, vectors in table)]
        found = iter(torch.autograd.grad(loss, leaves, materialize_grads=True))
        dense = torch.cat([next(found).flatten() for _ in self.parameters])
        return dense, [[_by_row(codes, next(found)) for codes, _ in table] for table in lookups]

    def step(self, gradients: Gradients) -> None:
        (dense, tables), joined = gradients, self.cluster.joined
        self.steps += 1
        self.cluster.add_up(dense)
        self.dense.step(dense)
        for table, lookups in zip(self.tables, tables, strict=True):
            table.step([(joined(rows), joined(found)) for rows, found in lookups], self.steps)


def _by_row(codes: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """codes [..., bag], and the gradient of their sum [..., dim]"""
    return codes.flatten().long(), gradient.unsqueeze(-2).expand(*codes.shape, -1).flatten(0, -2)


class FlatAdam:
    """AdamW on one vector, of which all the weights become views.

    For networks this small, `torch.optim` spends longer on bookkeeping than on these few sums.
    """

    def __init__(self, parameters: list[nn.Parameter], rate: float, decay: float) -> None:
        self.weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.mean, self.square = self.weights.new_zeros(2, len(self.weights))
        self.rate, self.decay, self.steps = rate, decay, 0
        nn.utils.vector_to_parameters(self.weights, parameters)

    def step(self, gradient: Tensor) -> None:
        self.steps += 1
        first, second = (1 - beta**self.steps for beta in BETAS)
        self.mean.lerp_(gradient, 1 - BETAS[0])
        self.square.lerp_(gradient.square(), 1 - BETAS[1])
        size = self.rate * second**0.5 / first
        self.weights.mul_(1 - self.decay).addcdiv_(
            self.mean, self.square.sqrt().add_(1e-8), value=-size
        )


class RowAdagrad:
    """Adagrad with one accumulator per row, which adds up the squares of single lookups.

    The step is then linear in the gradients, so the lookups of a row need not be found and merged
    first: two scatter-adds do it all. An accumulator starts high, so that a value with few rows
    stays near zero, and only a common one can move far.
    """

    def __init__(self, embedding: FieldEmbedding, model: Model) -> None:
        self.table = embedding.table
        self.squares = self.table.squares
        self.rates = torch.full_like(self.squares, model.feature_learning_rate)
        self.rates[: embedding.id_rows] = model.id_learning_rate
        self.rates[PADDING] = 0

    def step(self, lookups: Lookups, steps: int) -> None:
        for rows, gradients in lookups:
            self.squares.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_())
        scale = min(1.0, steps / WARM_UP_STEPS) * self.table.weight.shape[1] ** 0.5
        for rows, gradients in lookups:
            sizes = self.squares.index_select(0, rows).add_(PRIOR_SQUARES).rsqrt_().mul_(-scale)
            sizes *= self.rates.index_select(0, rows)
            self.table.weight.index_add_(0, rows, gradients * sizes.unsqueeze(1))


class Average[ModuleT: nn.Module]:
    """A moving average of a module's weights, with its latest buffers, in eval mode.

    An update touches whole tables, so there are only a few in each epoch.
    """

    def __init__(self, module: ModuleT, epochs: float, steps_per_epoch: int) -> None:
        self.module, self.source = copy.deepcopy(module).eval(), module
        self.interval = max(1, steps_per_epoch // UPDATES_PER_EPOCH)
        self.decay = math.exp(-self.interval / (epochs * steps_per_epoch)) if epochs else 0.0
        self.updates = 0

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        decay = min(self.decay, self.updates / (self.updates + 4))  # forgets the start quickly
        own, source = self.module, self.source
        for average, current in zip(own.parameters(), source.parameters(), strict=True):
            average.lerp_(current, 1 - decay)
        for buffer, latest in zip(own.buffers(), source.buffers(), strict=True):
            buffer.copy_(latest)
