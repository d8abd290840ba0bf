"""The training set as memory-mapped arrays, which all trials and processes share."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slaterank import columns
from slaterank.features.encoding import Encoder

DEVICE_SHARE = 0.5  # of a GPU's free memory, that the data may take


@dataclass(frozen=True)
class Dataset:
    """Impressions lie slate after slate, each slate in the order shown."""

    encoder: Encoder
    sizes: Tensor  # [slates]
    user: Tensor  # [slates, user slots]
    recent: Tensor  # [slates, recent, 1 or 2]
    recent_outcomes: Tensor  # [slates, recent, tasks]
    item: Tensor  # [impressions, item slots]
    labels: Tensor  # [impressions, tasks]
    split: Tensor  # [impressions]: an index into `columns.SPLITS`

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = {
            f.name: torch.from_numpy(np.load(folder / f"{f.name}.npy", mmap_mode="c"))
            for f in fields(cls)[1:]
        }
        return cls(Encoder.load(folder), **arrays)

    def near(self, device: torch.device) -> Self:
        """The same data on the GPU if it fits there; if not, batches are sent as they are made."""
        arrays = {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        size = sum(array.nbytes for array in arrays.values())
        if device.type != "cuda" or size > DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]:
            return self
        return replace(self, **{name: array.to(device) for name, array in arrays.items()})

    def holds(self, split: str) -> Tensor:
        """[impressions]: whether each belongs to the split"""
        return self.split == columns.SPLITS.index(split)
