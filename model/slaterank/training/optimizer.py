"""Steps whose cost does not depend on the size of the embedding tables."""

import copy
import math
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.training.cluster import Cluster

ModuleT = TypeVar("ModuleT", bound=nn.Module)

WARM_UP_STEPS = 20
UPDATES_PER_EPOCH = 16


class Optimizer:
    """Fused Adam for dense layers, and Adagrad with one accumulator per row for embeddings.

    Adagrad is linear in the gradient, so the lookups of one row need not be found and merged
    first: two scatter-adds do the whole step.
    """

    def __init__(self, module: nn.Module, model: Model, cluster: Cluster) -> None:
        self.tables = [m.weight for m in module.modules() if isinstance(m, nn.Embedding)]
        self.dense = [p for p in module.parameters() if all(p is not t for t in self.tables)]
        self.squares = [torch.full_like(table[:, 0].detach(), 1e-12) for table in self.tables]
        self.adam = torch.optim.Adam(self.dense, model.learning_rate, fused=True)
        self.rate, self.cluster, self.steps = model.embedding_learning_rate, cluster, 0

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        self.cluster.add_up([p.grad for p in self.dense if p.grad is not None])
        self.adam.step()
        rate = self.rate * min(1.0, self.steps / WARM_UP_STEPS)
        for table, squares in zip(self.tables, self.squares, strict=True):
            if table.grad is not None:
                rows = self.cluster.joined(table.grad._indices()[0])
                _adagrad(table, squares, rows, self.cluster.joined(table.grad._values()), rate)
        for parameter in (*self.dense, *self.tables):
            parameter.grad = None


def _adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, rate: float) -> None:
    squares.index_add_(0, rows, gradients.square().mean(1))
    steps = squares.index_select(0, rows).rsqrt_().mul_(-rate)
    table.index_add_(0, rows, gradients * steps.unsqueeze(1))


class Average(Generic[ModuleT]):
    """A moving average of a module's weights.

    An update touches whole tables, so there are only a few in each epoch.
    """

    def __init__(self, module: ModuleT, epochs: float, steps_per_epoch: int) -> None:
        self.module = copy.deepcopy(module)
        self.pairs = list(zip(self.module.parameters(), module.parameters(), strict=True))
        self.interval = max(1, steps_per_epoch // UPDATES_PER_EPOCH)
        self.decay = math.exp(-self.interval / (epochs * steps_per_epoch)) if epochs else 0.0
        self.updates = 0

    @torch.no_grad()
    def update(self) -> None:
        self.updates += 1
        decay = min(self.decay, self.updates / (self.updates + 4))  # forgets the start quickly
        for average, current in self.pairs:
            average.lerp_(current, 1 - decay)
