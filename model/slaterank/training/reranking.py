"""Training the re-ranker's evaluator on top of a finished ranker."""

import copy

import torch
from torch import Tensor

from slaterank.nn.heads import Heads
from slaterank.nn.reranking import Evaluator
from slaterank.training.batches import Batch
from slaterank.training.dataset import Dataset
from slaterank.training.fit import fit
from slaterank.training.hardware import seed_torch
from slaterank.training.objectives import Baseline, Loss, Objective


class SlateEvaluation(Objective):
    needs_slate = True

    def __init__(self, ranker: Baseline) -> None:
        super().__init__()
        self.ranker = copy.deepcopy(ranker).requires_grad_(False).eval()
        self.evaluator = Evaluator(ranker.layout, ranker.network.item_width)

    @property
    def heads(self) -> Heads:
        return self.evaluator.heads

    def predict(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            sides = self.ranker.sides(batch)
            logits = self.ranker.network.logits(sides.user, sides.pairs).float()
        corrected: Tensor = self.evaluator(self.evaluator.describe(sides.item), logits, batch.mask)
        return corrected

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        tasks = self.heads.loss(self.predict(batch), batch.targets)
        return Loss(tasks, tasks)


def train_evaluator(ranker: Baseline, data: Dataset) -> Evaluator:
    seed_torch(ranker.model)
    settings = ranker.model.model_copy(update={"learning_rate": 0.01, "precision": "float32"})
    return fit(SlateEvaluation(ranker), data, settings).objective.evaluator
