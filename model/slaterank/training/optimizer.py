"""Steps whose cost does not depend on the size of the embedding tables."""

import copy
import math
from typing import Generic, TypeVar

import torch
from torch import nn

from slaterank.config.model import Model
from slaterank.nn.embedding import Table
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
        self.tables = [table for table in module.modules() if isinstance(table, Table)]
        self.squares = [torch.full_like(table.weight[:, 0], 1e-12) for table in self.tables]
        for squares in self.squares:
            squares[0] = torch.inf  # holds the padding row still
        self.dense = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.adam = torch.optim.Adam(self.dense, model.learning_rate, fused=True)
        self.rate = model.embedding_learning_rate * model.embedding_dim**0.5
        self.cluster, self.steps = cluster, 0

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        self.cluster.add_up([p.grad for p in self.dense if p.grad is not None])
        self.adam.step()
        for parameter in self.dense:
            parameter.grad = None
        rate, joined = self.rate * min(1.0, self.steps / WARM_UP_STEPS), self.cluster.joined
        for table, squares in zip(self.tables, self.squares, strict=True):
            found = [(joined(rows), joined(values)) for rows, values in table.take_gradients()]
            for rows, gradients in found:
                squares.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_())
            for rows, gradients in found:
                steps = squares.index_select(0, rows).rsqrt_().mul_(-rate)
                table.weight.index_add_(0, rows, gradients * steps.unsqueeze(1))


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
