"""The training set as memory-mapped arrays, which all trials and processes share."""

import mmap
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from slaterank import columns
from slaterank.features.builtin import Moment
from slaterank.features.encoding import Encoder
from slaterank.features.layout import DAY

LARGE_BYTES = 1 << 28
_LARGE = WeakIdKeyDictionary()  # the mapping behind each large tensor


@dataclass(frozen=True)
class Dataset:
    """Impressions lie slate after slate, each slate in the order shown.

    The arrays never move to a GPU, which is sent one chunk of batches at a time.
    """

    encoder: Encoder
    sizes: Tensor  # [slates]
    user: Tensor  # [slates, codes]
    user_floats: Tensor  # [slates, floats]
    slate_crosses: Tensor  # [slates, crosses]
    recent: Tensor  # [slates, recent, 1 or 2]
    recent_outcomes: Tensor  # [slates, recent, tasks]
    profile: Tensor  # [profiles, codes]: the attributes of items; the first row has none
    profile_floats: Tensor  # [profiles, floats]
    profile_row: Tensor  # [impressions]
    item: Tensor  # [impressions, 1]: the id
    item_floats: Tensor  # [impressions, floats]: its history
    candidate: Tensor  # [impressions, codes]
    candidate_floats: Tensor  # [impressions, floats]
    crosses: Tensor  # [impressions, crosses], in `STEPS_PER_DEVIATION`
    test_crosses: Tensor  # [test impressions, crosses]
    weight: Tensor  # [impressions]
    labels: Tensor  # [impressions, tasks]
    split: Tensor  # [impressions]: an index into `columns.SPLITS`
    task_split: Tensor  # [impressions, tasks or 0]: the same for each task, if any has its own

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = {f.name: _mapped(folder / f"{f.name}.npy") for f in fields(cls)[1:]}
        return cls(Encoder.load(folder), **arrays)

    def holds(self, split: str) -> Tensor:
        """[impressions]: whether each belongs to the split"""
        number = columns.SPLITS.index(split)
        return (self.split == number) | (self.task_split == number).any(1)

    def labels_of(self, rows: Tensor, split: str) -> Tensor:
        """[rows, tasks]; NaN where a row's outcome belongs to another split."""
        labels = self.labels[rows]
        if self.task_split.shape[1]:
            labels[self.task_split[rows] != columns.SPLITS.index(split)] = torch.nan
        return labels

    def slates_of(self, rows: Tensor) -> Tensor:
        return torch.searchsorted(self.sizes.cumsum(0), rows, right=True)

    def trained_ids(self, *splits: str) -> list[Tensor]:
        """For the users' table and the items': whether a row is that of an id in these splits."""
        layout, numbers = self.encoder.layout, [columns.SPLITS.index(split) for split in splits]
        held = torch.from_numpy(np.isin(self.split.numpy(), numbers))
        starts = (self.sizes.cumsum(0) - self.sizes).numpy()
        slates = torch.from_numpy(np.logical_or.reduceat(held.numpy(), starts))
        found = []
        for side, ids in (layout.user, self.user[slates, 0]), (layout.item, self.item[held, 0]):
            found.append(torch.bincount(ids, minlength=side.rows) > 0)
            found[-1][side.unknown[0]] = False
        return found

    def last_times(self, split: str) -> dict[str, float]:
        """For each task that has any, when the split's last row with an outcome was shown."""
        rows = self.holds(split).nonzero().flatten()
        moment = next(field for field in self.encoder.user if isinstance(field, Moment))
        days = self.user_floats[self.slates_of(rows), self.encoder.layout.user.of("now")[0].start]
        observed = ~self.labels_of(rows, split).isnan()
        return {
            outcome.name: moment.origin + DAY * float(days[own].max())
            for outcome, own in zip(self.encoder.outcomes, observed.T, strict=True)
            if own.any()
        }

    def take(self, array: Tensor, index: Tensor) -> Tensor:
        """The pages of a large file are handed back at once, so that memory stays bounded."""
        taken = array.index_select(0, index)
        if mapping := _LARGE.get(array):
            mapping.madvise(mmap.MADV_DONTNEED)
        return taken


def _mapped(path: Path) -> Tensor:
    array = np.load(path, mmap_mode="c")
    tensor = torch.from_numpy(array)
    if array.nbytes > LARGE_BYTES:
        _LARGE[tensor] = array.base
    return tensor
