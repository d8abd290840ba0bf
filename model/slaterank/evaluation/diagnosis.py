"""Looking into a project's trained network: its test predictions, and its use of the slate."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from slaterank import columns
from slaterank.config import load_params
from slaterank.database import parts
from slaterank.evaluation.intervals import accuracy, number_users
from slaterank.evaluation.records import Sensitivity, SlateDiagnosis
from slaterank.features.builtin import Id
from slaterank.folder import Project
from slaterank.metrics import Array
from slaterank.nn.heads import Score
from slaterank.training.batches import Batch, Batches, with_other_slates
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset
from slaterank.training.objectives import Baseline, Sar
from slaterank.training.scoring import score_rows

SAMPLE_BATCHES = 48
LATENT_ROWS = 2000
IDS = [columns.SLATE, columns.USER, columns.ITEM, columns.POSITION]


def predicted_rows(project: Project, twin: Checkpoint) -> Iterator[pa.Table]:
    """The test rows in pieces, scored through the inference path: no slate and no position."""
    data = Dataset.load(project.encoded)
    scored = score_rows(twin.predict, Batches(data, columns.TEST, twin.heads), data, columns.TEST)
    predictions, layout = twin.heads(scored.logits), data.encoder.layout
    score = Score(layout.outcomes, load_params(project.params_file).score_weights)
    rows = scored.rows.numpy()
    learnt = columns.SPLITS[: 1 if twin.objective.model.trains_through == columns.TRAIN else 2]
    users, items = data.trained_ids(*learnt)
    if isinstance(ids := data.encoder.user[0], Id):
        users[ids.look_up([columns.VISITOR])] = False
    found = {
        "row": scored.rows,
        "known_user": users[data.user[scored.slates, 0]],
        "known_item": items[data.item[rows, 0]],
        "score": score(predictions),
        columns.WEIGHT: scored.weights,
    }
    for task, outcome in enumerate(layout.outcomes):
        found[columns.label(outcome.name)] = scored.labels[:, task]
        found[columns.prediction(outcome.name)] = predictions[:, task]
    start = 0
    for piece in sorted(project.joined_impressions.glob("*.parquet")):
        table = pq.read_table(piece, columns=IDS)
        first, last = np.searchsorted(rows, [start, start + len(table)])
        tested = table.take(rows[first:last] - start)
        for name, values in found.items():
            tested = tested.append_column(
                name, pa.array(values[first:last].numpy(), from_pandas=True)
            )
        start += len(table)
        yield tested


def diagnose(project: Project, objective: Baseline) -> SlateDiagnosis | None:
    if not isinstance(objective, Sar) or not objective.has_slate_path:
        return None
    users = pq.read_table(parts(project.joined_slates), columns=[columns.USER], partitioning=None)
    numbered = users[0].combine_chunks().dictionary_encode().indices.to_numpy()
    return diagnose_slate_path(objective, Dataset.load(project.encoded), numbered)


@torch.no_grad()
def diagnose_slate_path(objective: Sar, data: Dataset, users: Array) -> SlateDiagnosis | None:
    """On a sample of the test slates of two or more, if there are any. users [slates]"""
    heads = objective.heads
    slates = Batches(data, columns.TEST, heads, whole_slates=True)
    slates.slates = np.random.default_rng(0).permutation(slates.slates)
    slates.slates = slates.slates[slates.sizes[slates.slates] > 1]
    if not len(slates.slates):
        return None
    batches = list(islice(slates, SAMPLE_BATCHES))

    def informed(batch: Batch) -> Tensor:
        sides = objective.sides(batch)
        return objective.network.logits(
            sides.user, sides.pairs, objective.slate_latent(sides, batch)
        )

    def latents(batch: Batch) -> Tensor:
        sides = objective.sides(batch)
        both = (
            objective.user_path.user_latent(sides.user.flat),
            objective.slate_latent(sides, batch),
        )
        return torch.cat([latent.expand(*batch.mask.shape, -1) for latent in both], -1)

    served = score_rows(objective.predict, batches, data, columns.TEST)
    own = score_rows(informed, batches, data, columns.TEST)
    other = score_rows(informed, map(with_other_slates, batches), data, columns.TEST)
    right, wrong = (heads(scored.logits)[:, 0].numpy() for scored in (own, other))
    labels = own.labels[:, 0].numpy()
    seen, binary = np.isfinite(labels), heads.outcomes[0].kind == "binary"
    within = own.slates.numpy()[seen]
    found = accuracy(
        binary, labels[seen], right[seen], wrong[seen], number_users(users[within], within)
    )
    pairs = score_rows(latents, batches[:4], data).logits.numpy()
    user, slate = np.split(np.random.default_rng(0).permutation(pairs)[:LATENT_ROWS], 2, axis=1)
    scores = served.metric(heads, 0), own.metric(heads, 0), other.metric(heads, 0)
    sensitivity = Sensitivity(*scores, float(np.abs(right - wrong).mean()), found.lead.interval())
    return SlateDiagnosis(user, slate, sensitivity)
