"""What each feature is worth: how much the first task's measure falls when it is shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slaterank import columns
from slaterank.config.schema import SIDES, Schema, Side
from slaterank.evaluation.intervals import Interval, concordance, number_users
from slaterank.training.batches import Batch, Batches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.scoring import score_rows

ROWS, MOST_PASSED_ROWS = 20_000, 1_000_000
NEGLIGIBLE = 0.001

Places = dict[str, list[int]]  # some columns of some of a batch's tensors


@dataclass(frozen=True)
class Worth:
    name: str
    side: str
    fall: Interval

    @property
    def could_go(self) -> bool:
        return self.side != "derived" and self.fall.high < NEGLIGIBLE


def measure_worth(twin: Checkpoint, data: Dataset, schema: Schema) -> list[Worth]:
    """On the test rows of some users. A feature is shuffled together with its crosses."""
    groups, slates = list(_groups(twin, schema)), Batches(data, columns.TEST, twin.heads)
    slates.keep_first(min(ROWS, MOST_PASSED_ROWS // len(groups)))
    whole = score_rows(twin.predict, batches := list(slates), data, columns.TEST)
    labels = whole.labels[:, 0].numpy()
    seen, within = np.isfinite(labels), whole.slates.numpy()
    users = number_users(data.user[whole.slates, 0].numpy()[seen], within[seen])
    intact, found = concordance(labels[seen], twin.heads(whole.logits)[seen, 0].numpy(), users), []
    for name, side, places in groups:
        shuffled = (_shuffled(batch, places) for batch in batches)
        predicted = twin.heads(score_rows(twin.predict, shuffled, data, columns.TEST).logits)
        fall = intact - concordance(labels[seen], predicted[seen, 0].numpy(), users)
        found.append(Worth(name, side, fall.interval()))
    return sorted(found, key=lambda worth: -worth.fall.value)


def _groups(twin: Checkpoint, schema: Schema) -> Iterator[tuple[str, str, Places]]:
    encoder, crosses = twin.encoder, twin.objective.network.crosses
    keys = [columns.ITEM, *encoder.crossed]

    def places(side: Side, column: str) -> Places:
        part = "user" if side == "context" else side
        codes, floats = next(
            own for field, *own in encoder.sides[part].places if field.column == column
        )
        found = {part: [*range(codes.stop)][codes], f"{part}_floats": [*range(floats.stop)][floats]}
        if crosses and side == "item":
            found["crosses"] = crosses.columns_of(
                keys.index(column) if column in keys else None, floats
            )
        return found

    for side in SIDES:
        for feature in schema.attributes[side]:
            yield feature.name, side, places(side, feature.column)
    yield "the user's id", "derived", {"user": [0]}
    yield "the item's id and counters", "derived", places("item", encoder.item[0].column)


def _shuffled(batch: Batch, places: Places) -> Batch:
    """Among the batch's slates, or among its real rows."""
    draw, changed = torch.Generator().manual_seed(0), dict[str, Tensor]()
    slates, rows = (
        torch.randperm(n, generator=draw) for n in (len(batch.mask), int(batch.mask.sum()))
    )
    for name, at in places.items():
        changed[name] = tensor = getattr(batch, name).clone()
        if tensor.dim() == 2:
            tensor[:, at] = tensor[slates][:, at]
        else:
            real = tensor[batch.mask]
            real[:, at] = real[rows][:, at]
            tensor[batch.mask] = real
    return batch._replace(**changed)
