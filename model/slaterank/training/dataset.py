"""The training set as memory-mapped arrays, which all trials and processes share."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slaterank import columns
from slaterank.features.encoding import Encoder


@dataclass(frozen=True)
class Dataset:
    """Impressions lie slate after slate, each slate in the order shown.

    The arrays never move to a GPU, which is sent one chunk of batches at a time.
    """

    encoder: Encoder
    sizes: Tensor  # [slates]
    user: Tensor  # [slates, codes]
    user_floats: Tensor  # [slates, floats]
    recent: Tensor  # [slates, recent, 1 or 2]
    recent_outcomes: Tensor  # [slates, recent, tasks]
    profile: Tensor  # [profiles, codes]: the attributes of items; the first row has none
    profile_floats: Tensor  # [profiles, floats]
    profile_row: Tensor  # [impressions]
    item: Tensor  # [impressions, 1]: the id
    item_floats: Tensor  # [impressions, floats]: its history
    candidate: Tensor  # [impressions, codes]
    candidate_floats: Tensor  # [impressions, floats]
    weight: Tensor  # [impressions]
    labels: Tensor  # [impressions, tasks]
    split: Tensor  # [impressions]: an index into `columns.SPLITS`

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = {
            f.name: torch.from_numpy(np.load(folder / f"{f.name}.npy", mmap_mode="c"))
            for f in fields(cls)[1:]
        }
        return cls(Encoder.load(folder), **arrays)

    def holds(self, split: str) -> Tensor:
        """[impressions]: whether each belongs to the split"""
        return self.split == columns.SPLITS.index(split)
