"""The whole trained network on disk, for evaluation and for the next warm start."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_model, save_model

from slaterank.config.model import Model
from slaterank.features.encoding import Encoder
from slaterank.features.fields import Bins, Field, Vocabulary
from slaterank.nn.embedding import FieldEmbedding
from slaterank.training.objectives import Baseline, new_objective

WEIGHTS, SETTINGS = "weights.safetensors", "settings.json"


@dataclass(frozen=True)
class Checkpoint:
    encoder: Encoder
    objective: Baseline

    @classmethod
    def load(cls, folder: Path) -> Self:
        encoder = Encoder.load(folder)
        objective = new_objective(encoder.layout, saved_settings(folder))
        load_model(objective, folder / WEIGHTS)
        return cls(encoder, objective.eval())

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.encoder.save(folder)
        (folder / SETTINGS).write_text(self.objective.model.model_dump_json(indent=2))
        save_model(self.objective, str(folder / WEIGHTS))

    @torch.no_grad()
    def inherit(self, earlier: "Checkpoint") -> None:
        """Take over each embedding whose value is still known, and each layer that still fits.

        A new value starts from its field's unknown row, which is what it was scored with so far.
        """
        theirs = dict(earlier.objective.named_parameters())
        tables = {
            f"{name}.table.weight": "user" if name.endswith("user_embedding") else "item"
            for name, module in self.objective.named_modules()
            if isinstance(module, FieldEmbedding)
        }
        for name, own in self.objective.named_parameters():
            old = theirs.get(name)
            if old is None or old.shape[1:] != own.shape[1:]:
                continue
            if side := tables.get(name):
                before = {field.column: field for field in getattr(earlier.encoder, side)}
                for field in getattr(self.encoder, side):
                    if rows := _same_rows(field, before.get(field.column)):
                        own[field.unknown : field.end] = old[rows]
            elif old.shape == own.shape:
                own.copy_(old)


def saved_settings(folder: Path) -> Model:
    return Model.model_validate_json((folder / SETTINGS).read_bytes())


def _same_rows(field: Field, before: Field | None) -> list[int]:
    """For each row of `field`, the row that meant the same in `before`."""
    if isinstance(field, Vocabulary) and isinstance(before, Vocabulary):
        return before.look_up([None, *field.values])
    if isinstance(field, Bins) and isinstance(before, Bins):
        return [before.unknown, *before.look_up(field.starts).tolist()]
    return []
