"""Batches of whole slates, padded and masked. No Python runs per row or per slate."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from slaterank import columns
from slaterank.config.model import Model
from slaterank.features.layout import PADDING, SideLayout
from slaterank.nn.heads import Heads, Targets
from slaterank.nn.network import Inputs
from slaterank.training.crossing import STEPS_PER_DEVIATION
from slaterank.training.dataset import Dataset

Indices = NDArray[np.int64]

CHUNK_ROWS = 131_072  # gathered at once and then cut into batches, which spreads the overhead
SCORING_ROWS = 8192
MIN_STEPS, MIN_BATCH_ROWS = 50, 32
MAX_NEW_SHARE = 0.8
CANDIDATE_DROPOUT = 0.1  # of slates, since a request may come with no candidate features
VALUE_DROPOUT = 0.005  # hides any value now and then, so that every unknown row is trained


class Batch(NamedTuple):
    """It starts with the fields of `Inputs`."""

    user: Tensor
    user_floats: Tensor
    slate_crosses: Tensor
    recent: Tensor
    recent_outcomes: Tensor
    item: Tensor
    item_floats: Tensor
    candidate: Tensor
    candidate_floats: Tensor
    crosses: Tensor
    mask: Tensor  # [slates, items]: real, as against padding
    counted: Tensor  # [slates, items]: 1.0 for the rows of the split, else 0.0
    values: Tensor  # [slates, items, outputs]
    weights: Tensor  # [slates, items, outputs]: 0 where a row is not counted
    rows: Tensor  # [slates, items]: each one's index in the dataset
    other: Tensor | None = None  # like `item`: the slates that a study's control shows instead
    other_floats: Tensor | None = None

    @property
    def inputs(self) -> Inputs:
        return Inputs._make(self[: len(Inputs._fields)])

    @property
    def targets(self) -> Targets:
        return Targets(self.values, self.weights)


class Batches:
    """The slates that have rows of one split.

    With `whole_slates`, a batch also has those slates' other rows, as context without labels.
    Without, it has the split's rows alone, which is all that the inference path needs.
    """

    def __init__(
        self, data: Dataset, split: str, heads: Heads, *, whole_slates: bool = False
    ) -> None:
        self.data, self.heads, self.device = data, heads, heads.slope.device
        self.split, self.counted = split, data.holds(split)
        counted, sizes = self.counted.numpy(), data.sizes.numpy()
        starts = sizes.cumsum() - sizes
        counts = np.add.reduceat(counted, starts, dtype=np.int32).astype(np.int64)
        self.slates, self.row_count = np.flatnonzero(counts), int(counts.sum())
        self.own_rows = None if whole_slates else np.flatnonzero(counted)
        self.sizes = sizes if whole_slates else counts
        self.starts = starts if whole_slates else counts.cumsum() - counts

    def keep_first(self, rows: int) -> None:
        """Slates lie user after user, so that keeps all the slates of some."""
        self.slates = self.slates[: 1 + self.sizes[self.slates].cumsum().searchsorted(rows)]
        self.row_count = int(self.sizes[self.slates].sum())

    def keep_newest(self, rows: int) -> None:
        moments = self.data.user_floats.numpy()[self.slates, :1].sum(1)  # the first float, if any
        self.slates = self.slates[np.argsort(-moments, kind="stable")]
        self.keep_first(rows)

    def __iter__(self) -> Iterator[Batch]:
        for chunk in self._chunks(self.slates):
            yield from self._gathered(self._groups(chunk, SCORING_ROWS))

    def _chunks(self, slates: Indices) -> list[Indices]:
        return np.array_split(slates, min(len(slates), self.sizes[slates].sum() // CHUNK_ROWS + 1))

    def _groups(self, slates: Indices, rows: int) -> list[Indices]:
        """Slates of like length go together, longest first, so that little is padding."""
        slates = slates[np.argsort(-self.sizes[slates], kind="stable")]
        groups, start = [], 0
        while start < len(slates):
            groups.append(slates[start : start + max(1, round(rows / self.sizes[slates[start]]))])
            start += len(groups[-1])
        return groups

    def _gathered(self, groups: list[Indices]) -> Iterator[Batch]:
        slates, counts = np.concatenate(groups), [len(group) for group in groups]
        lengths = [int(self.sizes[group[0]]) for group in groups]
        spans = np.repeat(lengths, counts)
        places = np.arange(spans.sum()) - np.repeat(spans.cumsum() - spans, spans)
        real = places < np.repeat(self.sizes[slates], spans)
        rows = np.repeat(self.starts[slates], spans) + places * real
        own, rows = rows, rows if self.own_rows is None else self.own_rows[rows]

        def take(array: Tensor, index: Indices) -> Tensor:
            return self.data.take(array, torch.from_numpy(index)).to(self.device)

        data, mask = self.data, torch.from_numpy(real).to(self.device)
        counted = (take(self.counted, rows) & mask).float()
        labels = data.labels_of(torch.from_numpy(rows), self.split).to(self.device)
        targets = self.heads.targets(labels, take(data.weight, rows) * counted)
        if self.split == columns.TEST and self.own_rows is not None and data.crosses.shape[1]:
            crosses = take(data.test_crosses, own)
        else:
            crosses = take(data.crosses, rows) / STEPS_PER_DEVIATION
        profiles = data.profile_row.numpy()[rows].astype(np.int64)
        by_slate = (
            data.user,
            data.user_floats,
            data.slate_crosses,
            data.recent,
            data.recent_outcomes,
        )
        inputs = Inputs._make(
            [
                *(take(array, slates) for array in by_slate),
                torch.cat([take(data.item, rows), take(data.profile, profiles)], 1),
                torch.cat([take(data.profile_floats, profiles), take(data.item_floats, rows)], 1),
                take(data.candidate, rows),
                take(data.candidate_floats, rows),
                crosses,
            ]
        )
        self._disturb(inputs, spans)
        by_row = [*inputs[len(by_slate) :], mask, counted, *targets, torch.from_numpy(rows)]
        shapes = list(zip(counts, lengths, strict=True))
        row_counts = [count * length for count, length in shapes]
        pieces = [array.split(counts) for array in inputs[: len(by_slate)]] + [
            [rows.unflatten(0, shape) for rows, shape in zip(flat, shapes, strict=True)]
            for flat in (array.split(row_counts) for array in by_row)
        ]
        return map(Batch, *pieces, strict=True)

    def _disturb(self, inputs: Inputs, spans: Indices) -> None:
        """Training hides some values, in place. `spans` are the rows of each slate."""


class TrainingBatches(Batches):
    """Each pass has a new order, and hides other values. Every process gets as many batches."""

    def __init__(
        self,
        data: Dataset,
        heads: Heads,
        model: Model,
        rank: int = 0,
        processes: int = 1,
        *,
        whole_slates: bool = True,
        split: str = columns.TRAIN,
    ) -> None:
        super().__init__(data, split, heads, whole_slates=whole_slates)
        self.rank, self.processes = rank, processes
        self.user_dropout, self.item_dropout = (
            max(model.id_dropout, min(share, MAX_NEW_SHARE)) for share in _new_shares(data)
        )
        training_rows = int(data.holds(columns.TRAIN).sum())
        trained = min(model.batch_size, max(training_rows // MIN_STEPS, MIN_BATCH_ROWS))
        self.epoch_steps = max(1, training_rows // trained)
        self.steps = max(1, self.row_count // trained)
        self.batch_rows = trained * int(self.sizes[self.slates].sum()) // self.row_count
        self.order = np.random.default_rng(model.seed)
        self.chance = np.random.default_rng([model.seed, rank])

    def __iter__(self) -> Iterator[Batch]:
        for chunk in self._chunks(self.order.permutation(self.slates)):
            groups = self._groups(chunk, max(1, self.batch_rows // self.processes))
            turns = self.order.permutation(len(groups))
            turns = np.resize(turns, -(-len(turns) // self.processes) * self.processes)
            yield from self._gathered([groups[n] for n in turns[self.rank :: self.processes]])

    def _disturb(self, inputs: Inputs, spans: Indices) -> None:
        layout = self.data.encoder.layout
        self._hide_values(inputs.user, layout.user)
        self._hide_values(inputs.item, layout.item)
        self._hide_values(inputs.candidate, layout.candidate)
        self._hide(inputs.user[:, 0], self.user_dropout, layout.user.unknown[0])
        self._hide(inputs.item[:, 0], self.item_dropout, layout.item.unknown[0])
        self._hide(inputs.recent.flatten(0, 1)[:, 0], self.item_dropout, layout.item.unknown[0])
        if self.data.encoder.candidate:
            is_bare = (self.chance.random(len(spans)) < CANDIDATE_DROPOUT).repeat(spans)
            bare = torch.from_numpy(np.flatnonzero(is_bare))
            nothing = self.data.encoder.candidates({}, 1)
            sent = inputs.candidate, inputs.candidate_floats
            for given, unknown in zip(sent, nothing, strict=True):
                given[bare] = torch.from_numpy(unknown).to(self.device)

    def _hide_values(self, codes: Tensor, side: SideLayout) -> None:
        for slot, unknown in enumerate(np.repeat(side.unknown, side.widths).tolist()):
            self._hide(codes[:, slot], VALUE_DROPOUT, unknown)

    def _hide(self, codes: Tensor, rate: float, unknown: int) -> None:
        """Turn a share of `codes` [rows] into `unknown`, in place."""
        count = self.chance.binomial(len(codes), rate)
        chosen = torch.from_numpy(self.chance.choice(len(codes), count, replace=False))
        codes[chosen] = torch.where(codes[chosen] == PADDING, PADDING, unknown).to(codes.dtype)


def _new_shares(data: Dataset) -> tuple[float, float]:
    """The shares of validation rows whose user, and whose item, has no embedding of its own.

    A model that always had ids in training leans on them, and so fails those who are new.
    """
    rows = data.holds(columns.VALID).nonzero().flatten()
    slates = data.slates_of(rows)
    users, items = data.trained_ids(columns.TRAIN)
    new = ~users[data.user[slates, 0]], ~items[data.item[rows, 0]]
    return int(new[0].sum()) / max(len(rows), 1), int(new[1].sum()) / max(len(rows), 1)


def with_other_slates(batch: Batch) -> Batch:
    """The same rows, each shown in the slate of the batch's next user."""
    real = batch.mask.roll(1, 0).unsqueeze(-1)
    rolled = (each.roll(1, 0) for each in (batch.item, batch.item_floats))
    other, floats = (torch.where(real, each, each[:, :1]) for each in rolled)
    return batch._replace(other=other, other_floats=floats)
