"""From networks that have been fitted to the model that is reported and the one that ships."""

import copy
from typing import NamedTuple

from slaterank import columns
from slaterank.training.batches import Batches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.fit import MIN_GAIN, go_on
from slaterank.training.scoring import Scored, calibrate, recenter, score_rows


class Twins(NamedTuple):
    twin: Checkpoint  # it has not seen the test rows
    shipped: Checkpoint


def paired(first: Checkpoint, second: Checkpoint, data: Dataset) -> Checkpoint:
    """Both, if their average is better on the validation rows, and else the first."""
    both = Checkpoint(first.encoder, copy.deepcopy(first.objective), second.objective)
    alone, together = (_scored(each, data, columns.VALID) for each in (first, both))
    if not together.score(both.heads) > alone.score(first.heads) * (1 + MIN_GAIN):
        return first
    calibrate(both.heads, together)
    return both


def through_held_out(fitted: Checkpoint, data: Dataset) -> Twins:
    last = columns.SPLITS.index(fitted.objective.model.trains_through)
    twin = _through(fitted, data, columns.VALID) if last > 0 else fitted
    return Twins(twin, _through(twin, data, columns.TEST) if last > 1 else twin)


def _through(before: Checkpoint, data: Dataset, split: str) -> Checkpoint:
    """Rows that a network has just learnt cannot calibrate it. So they calibrate it as it was
    before, and it is made to agree with that on the newest rows of the split before them."""
    after = Checkpoint(before.encoder, *(go_on(m, data, m.model, split) for m in before.members))
    heads, unseen = after.heads, _scored(before, data, split)
    recenter(heads, unseen)
    earlier = Batches(data, columns.SPLITS[columns.SPLITS.index(split) - 1], heads)
    earlier.keep_newest(len(unseen.rows))
    old, new = (score_rows(each.predict, earlier, data, earlier.split) for each in (before, after))
    recenter(heads, new, heads.expected(old.logits * heads.slope + heads.intercept))
    return after


def _scored(model: Checkpoint, data: Dataset, split: str) -> Scored:
    return score_rows(model.predict, Batches(data, split, model.heads), data, split)
