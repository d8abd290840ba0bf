"""From settings to a saved model."""

from pathlib import Path

from slaterank.config import Params
from slaterank.config.model import Model
from slaterank.config.schema import Schema
from slaterank.folder import Project
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.cluster import ALONE, Cluster
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.progress import show_epoch, show_trial, with_bar
from slaterank.training.records import Epoch
from slaterank.training.reranking import train_evaluator
from slaterank.training.tuning import Job, best_settings, tune


def train(
    data: Dataset, model: Model, earlier: Path | None = None, cluster: Cluster = ALONE
) -> tuple[Checkpoint, list[Epoch]]:
    """Fit one model, showing its progress."""
    start = Checkpoint(data.encoder, new_objective(data.encoder.layout, model))
    if earlier:
        start.inherit(earlier)
    if cluster.rank == 0:
        fitted = fit(start.objective, data, model, show_epoch, with_bar, cluster)
    else:
        fitted = fit(start.objective, data, model, cluster=cluster)
    return Checkpoint(data.encoder, fitted.objective), fitted.curve


def save_for_serving(checkpoint: Checkpoint, data: Dataset, schema: Schema, folder: Path) -> None:
    ranker = checkpoint.objective
    evaluator = train_evaluator(ranker, data) if ranker.model.rerank.enabled else None
    export(checkpoint, evaluator, schema, folder)


def train_model(project: Project, params: Params, folder: Path) -> None:
    """Tune, train and save `params.model` on the project's training set, outside the pipeline."""
    job = Job(project.encoded, params.model)
    trials = tune(job, params.tune, project.stage("study"), show_trial)
    data = Dataset.load(project.encoded)
    checkpoint, _ = train(data, params.model.model_copy(update=best_settings(trials)))
    save_for_serving(checkpoint, data, params.as_schema, folder)
