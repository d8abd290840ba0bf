"""The whole trained network on disk, for evaluation and for the next warm start."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, load_model, save_model

from slaterank.config.model import Model
from slaterank.features.encoding import Encoder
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
    def inherit(self, folder: Path) -> None:
        """From an earlier checkpoint, take over each embedding whose value is still known, and
        each layer that still fits.

        A new value starts from its field's unknown row, which is what it was scored with so far.
        """
        theirs, encoder = load_file(folder / WEIGHTS), Encoder.load(folder)
        aliases = defaultdict(list)
        for name, own in self.objective.named_parameters(remove_duplicate=False):
            aliases[own].append(name)
        for own, names in aliases.items():
            old = next((theirs[name] for name in names if name in theirs), None)
            if old is None or old.shape[1:] != own.shape[1:]:
                continue
            if table := re.search(r"(\w+)_embedding.table.weight", names[0]):
                side = table[1].replace("slate", "item")
                before = {field.column: field for field in getattr(encoder, side)}
                for field in getattr(self.encoder, side):
                    if field.column in before and (rows := field.rows_in(before[field.column])):
                        own[field.unknown : field.unknown + field.rows] = old[rows]
            elif old.shape == own.shape:
                own.copy_(old)


def saved_settings(folder: Path) -> Model:
    return Model.model_validate_json((folder / SETTINGS).read_bytes())
