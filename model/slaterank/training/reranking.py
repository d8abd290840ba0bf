"""Training the re-ranker's evaluator on top of a finished ranker."""

import copy

import torch
from torch import Tensor, nn

from slaterank.nn.heads import Heads
from slaterank.nn.reranking import Evaluator
from slaterank.training.batches import Batch
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.fit import fit
from slaterank.training.hardware import seed_torch
from slaterank.training.objectives import Loss, Objective


class SlateEvaluation(Objective):
    needs_slate = True

    def __init__(self, ranker: Checkpoint) -> None:
        super().__init__()
        self.networks = [copy.deepcopy(member.network) for member in ranker.members]
        self.frozen = nn.ModuleList(self.networks).requires_grad_(False)
        self.evaluator = Evaluator(ranker.encoder.layout, self.networks[0].item_width)

    @property
    def heads(self) -> Heads:
        return self.evaluator.heads

    def predict(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            each = [network.eval()(batch.inputs) for network in self.networks]
            fields = self.networks[0].item_fields(batch.item, batch.item_floats)
        keys, logits = self.evaluator.describe(fields), torch.stack(each).mean(0)
        corrected: Tensor = self.evaluator(keys, logits, batch.mask)
        return corrected

    def forward(self, batch: Batch, full: bool = True) -> Loss:
        tasks = self.heads.loss(self.predict(batch), batch.targets)
        return Loss(tasks, tasks)


def train_evaluator(ranker: Checkpoint, data: Dataset) -> Evaluator:
    seed_torch(model := ranker.objective.model)
    settings = model.model_copy(
        update={"learning_rate": 0.01, "precision": "float32", "compile": False}
    )
    return fit(SlateEvaluation(ranker), data, settings).objective.evaluator
