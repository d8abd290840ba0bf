"""Turning off the terms of `sar_plus` that a log gives nothing to learn from."""

import torch

from slaterank.columns import TRAIN
from slaterank.config.model import Model
from slaterank.features.layout import Layout
from slaterank.nn.embedding import FieldEmbedding
from slaterank.nn.heads import Heads
from slaterank.nn.sar import slate_prediction_loss
from slaterank.training.batches import Batch
from slaterank.training.cluster import ALONE
from slaterank.training.dataset import Dataset
from slaterank.training.fit import Passes
from slaterank.training.hardware import seed_torch
from slaterank.training.objectives import Loss, Objective
from slaterank.training.records import Settings

PROBE_ROWS = 300_000
LEAST_GAIN = 0.002  # over chance, in nats a row
LEAST_ACCOMPANIED = 0.1  # the share of rows in slates of two or more


def from_the_data(data: Dataset, model: Model) -> Settings:
    """Where slates are drawn regardless of the user, to predict them fills the user's embedding
    with noise. Where they hold one item, the slate path has nothing to see."""
    found: Settings = {}
    if model.method == "sar_plus":
        if model.slate_prediction_weight and predictability(data, model) < LEAST_GAIN:
            found["slate_prediction_weight"] = 0.0
        if data.sizes[data.sizes > 1].sum() < LEAST_ACCOMPANIED * data.sizes.sum():
            found["slate_path_weight"] = 0.0
    return found


def predictability(data: Dataset, model: Model) -> float:
    """How much better than chance embeddings alone guess slates, in their first pass through the
    training rows of some users. Each slate is guessed before it is learnt."""
    model = Model(seed=model.seed, threads=1, compile=False)
    seed_torch(model)
    passes = Passes(_Guessing(data.encoder.layout, model), data, model, TRAIN, ALONE)
    passes.batches.keep_first(PROBE_ROWS)
    return passes.run()


class _Guessing(Objective):
    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__()
        self.user = FieldEmbedding(layout.user, model.embedding_dim, 0)
        self.item = FieldEmbedding(layout.item, model.embedding_dim, 0)
        self.scale, self._heads = torch.nn.Parameter(torch.ones(())), Heads(layout.outcomes)

    @property
    def heads(self) -> Heads:
        return self._heads

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        user, shown = self.user(batch.user.unsqueeze(1)).sum(-2), self.item(batch.item).sum(-2)
        loss, rows = slate_prediction_loss(user * self.scale, shown, batch.mask), batch.mask.sum()
        return Loss(loss, rows * rows.log() - loss.detach())
