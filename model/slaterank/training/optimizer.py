"""Steps whose cost does not depend on the size of the embedding tables."""

import copy
import math
from typing import Generic, TypeVar

import torch
from torch import nn

from slaterank.config.model import Model
from slaterank.features.fields import PADDING
from slaterank.nn.embedding import FieldEmbedding
from slaterank.training.cluster import Cluster

ModuleT = TypeVar("ModuleT", bound=nn.Module)

MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999
WARM_UP_STEPS = 20
UPDATES_PER_EPOCH = 16


class Optimizer:
    def __init__(self, module: nn.Module, model: Model, cluster: Cluster) -> None:
        dense = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.dense = FlatAdam(dense, model.learning_rate)
        self.tables = [
            RowAdagrad(embedding, model)
            for embedding in module.modules()
            if isinstance(embedding, FieldEmbedding)
        ]
        self.cluster, self.steps = cluster, 0

    def step(self) -> None:
        self.steps += 1
        self.dense.step(self.steps, self.cluster)
        for table in self.tables:
            table.step(self.steps, self.cluster)


class FlatAdam:
    """Adam on one vector, of which all the weights and their gradients become views.

    For networks this small, `torch.optim` spends longer on bookkeeping than on arithmetic.
    """

    def __init__(self, parameters: list[nn.Parameter], rate: float) -> None:
        self.weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.gradient, self.mean, self.square = self.weights.new_zeros(3, len(self.weights))
        self.rate, sizes = rate, [parameter.numel() for parameter in parameters]
        views = zip(parameters, self.weights.split(sizes), self.gradient.split(sizes), strict=True)
        for parameter, weights, gradient in views:
            parameter.data, parameter.grad = weights.view_as(parameter), gradient.view_as(parameter)

    def step(self, steps: int, cluster: Cluster) -> None:
        cluster.add_up(self.gradient)
        self.mean.lerp_(self.gradient, 1 - MEAN_DECAY)
        self.square.lerp_(self.gradient.square_(), 1 - SQUARE_DECAY)
        rate = self.rate * (1 - SQUARE_DECAY**steps) ** 0.5 / (1 - MEAN_DECAY**steps)
        self.weights.addcdiv_(self.mean, self.square.sqrt().add_(1e-8), value=-rate)
        self.gradient.zero_()


class RowAdagrad:
    """Adagrad with one accumulator per row, which adds up the squares of single lookups.

    The step is then linear in the gradients, so the lookups of a row need not be found and merged
    first: two scatter-adds do it all.
    """

    def __init__(self, embedding: FieldEmbedding, model: Model) -> None:
        self.table = embedding.table
        self.squares = torch.full_like(self.table.weight[:, 0], 1e-12)
        self.rates = torch.full_like(self.squares, model.feature_learning_rate)
        self.rates[: embedding.id_rows] = model.id_learning_rate
        self.rates[PADDING] = 0

    def step(self, steps: int, cluster: Cluster) -> None:
        found = [tuple(map(cluster.joined, lookup)) for lookup in self.table.take_gradients()]
        for rows, gradients in found:
            self.squares.index_add_(0, rows, torch.linalg.vector_norm(gradients, dim=1).square_())
        scale = min(1.0, steps / WARM_UP_STEPS) * self.table.weight.shape[1] ** 0.5
        for rows, gradients in found:
            sizes = self.squares.index_select(0, rows).rsqrt_().mul_(-scale)
            sizes *= self.rates.index_select(0, rows)
            self.table.weight.index_add_(0, rows, gradients * sizes.unsqueeze(1))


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
