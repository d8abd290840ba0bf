"""From settings to a saved model."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from slaterank import columns
from slaterank.config import Params
from slaterank.config.model import Model
from slaterank.folder import Project
from slaterank.training.checkpoint import Checkpoint, member_folders
from slaterank.training.choosing import choose
from slaterank.training.cluster import ALONE, Cluster
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.finishing import Twins, paired, through_held_out
from slaterank.training.fit import fit
from slaterank.training.hardware import make_repeatable
from slaterank.training.objectives import new_objective
from slaterank.training.progress import show_epoch, with_bar
from slaterank.training.records import CURVE, Epoch, Settings
from slaterank.training.reranking import train_evaluator
from slaterank.training.tuning import Job


def train(
    data: Dataset,
    model: Model,
    chosen: Sequence[Settings],
    fits: Path,
    earlier: Path | None = None,
    cluster: Cluster = ALONE,
) -> tuple[Checkpoint, list[Epoch]]:
    """A network for each of the `chosen` settings, and the learning curve of the first."""
    found = []
    make_repeatable(model, cluster.size)
    for place, settings in enumerate(chosen):
        own, made = model.model_copy(update=settings), fits / str(place)
        if made.exists() and not earlier and cluster.size == 1:
            tried = Checkpoint.load(made)
            tried.objective.model = own  # with the keys that trials do not depend on
            found.append(
                (tried, msgspec.json.decode((made / CURVE).read_bytes(), type=list[Epoch]))
            )
            continue
        start = Checkpoint(data.encoder, new_objective(data.encoder.layout, own))
        if earlier:
            start.inherit(earlier, place % len(member_folders(earlier)))
        if cluster.rank == 0:
            fitted = fit(start.objective, data, own, show_epoch, with_bar, cluster)
        else:
            fitted = fit(start.objective, data, own, cluster=cluster)
        found.append((Checkpoint(data.encoder, fitted.objective), fitted.curve))
    (best, curve), *others = found
    return paired(best, others[0][0], data) if others else best, curve


def finish(fitted: Checkpoint, data: Dataset, params: Params, folder: Path) -> Twins:
    """Go on through the held-out rows, and save both twins for serving."""
    model = fitted.objective.model
    evaluator = train_evaluator(fitted, data) if model.rerank.enabled else None
    twins = through_held_out(fitted, data)
    split = columns.TRAIN if model.trains_through == columns.TRAIN else columns.VALID
    seen = data.last_times(split) if params.split.by == "time" else {}
    export(twins.shipped, evaluator, params.as_schema, folder, twins.twin, seen)
    return twins


def train_model(project: Project, params: Params, folder: Path) -> None:
    """Tune, train and save `params.model` on the project's training set, outside the pipeline."""
    with tempfile.TemporaryDirectory(dir=project.state) as fits:
        job = Job(project.encoded, params.model)
        choice = choose(job, params.tune, project.stage("study"), Path(fits))
        data = Dataset.load(project.encoded)
        fitted, _ = train(data, params.model, choice.settings, Path(fits))
    finish(fitted, data, params, folder)
