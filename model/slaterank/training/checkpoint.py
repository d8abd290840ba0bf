"""The whole trained network on disk, for evaluation and for the next warm start."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, load_model, save_model
from torch import Tensor

from slaterank.config.model import Model
from slaterank.features.encoding import Encoder
from slaterank.nn.embedding import Table
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batch
from slaterank.training.objectives import Baseline, new_objective

WEIGHTS, SETTINGS, PARTNER = "weights.safetensors", "settings.json", "partner"


@dataclass(frozen=True)
class Checkpoint:
    """With a `partner`, the two networks' logits are averaged. The first calibrates their mean."""

    encoder: Encoder
    objective: Baseline
    partner: Baseline | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        encoder, members = Encoder.load(folder), []
        for own in member_folders(folder):
            members.append(new_objective(encoder.layout, saved_settings(own)).eval())
            load_model(members[-1], own / WEIGHTS)
        return cls(encoder, *members)

    @property
    def members(self) -> list[Baseline]:
        return [self.objective, self.partner] if self.partner else [self.objective]

    @property
    def heads(self) -> Heads:
        return self.objective.heads

    def predict(self, batch: Batch) -> Tensor:
        return torch.stack([member.predict(batch) for member in self.members]).mean(0)

    def save(self, folder: Path) -> None:
        for own, member in zip((folder, folder / PARTNER), self.members, strict=False):
            own.mkdir(parents=True, exist_ok=True)
            (own / SETTINGS).write_text(member.model.model_dump_json(indent=2))
            save_model(member, str(own / WEIGHTS))
        self.encoder.save(folder)

    @torch.no_grad()
    def inherit(self, folder: Path, member: int = 0) -> None:
        """From an earlier checkpoint, take over each embedding whose value is still known, and
        each layer that still fits.

        A new value starts from its field's unknown row, which is what it was scored with so far.
        """
        theirs, encoder = load_file(member_folders(folder)[member] / WEIGHTS), Encoder.load(folder)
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
        for table_of in self.objective.modules():
            if isinstance(table_of, Table):
                table_of.squares.add_(torch.finfo().tiny)  # they count as trained


def member_folders(folder: Path) -> list[Path]:
    return [folder, *folder.glob(PARTNER)]


def saved_settings(folder: Path) -> Model:
    return Model.model_validate_json((folder / SETTINGS).read_bytes())
