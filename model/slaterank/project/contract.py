"""What every backbone must do, ours or a team's own: `slaterank check-backbone`."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from slaterank import columns
from slaterank.config import load_params
from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.nn.network import Inputs
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.ranking.model import SavedModel
from slaterank.serving.held_out import HeldOut
from slaterank.training.batches import Batches, TrainingBatches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.cluster import ALONE
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.objectives import OBJECTIVES, Baseline, new_objective
from slaterank.training.optimizer import Optimizer
from slaterank.training.scoring import score_rows

STEPS = 10


def small_project(folder: Path) -> Project:
    """A simulated feed with two tasks, as far as its training set."""
    project = create_project(folder, replace_keys(preset_text("news"), {"data.news.users": 150}))
    for stage in Stage.INGEST, Stage.FEATURES, Stage.DATASET:
        stage.run(project, load_params(project.params_file))
    return project


def learns_with_each_method(project: Project, backbone: str) -> None:
    for method in OBJECTIVES:
        losses = _stepped(project, backbone, method)[1]
        _require(losses[-1] < losses[0], f"Its loss does not fall under `{method}`.")


def lets_the_slate_reorder_items(project: Project, backbone: str) -> None:
    objective, data = _stepped(project, backbone)[0], Dataset.load(project.encoded)
    sides = objective.sides(next(iter(Batches(data, columns.VALID, objective.heads))))
    latents = (torch.full((1, 1, objective.model.latent_dim), value) for value in (-3.0, 3.0))
    first, second = (objective.network.logits(sides.user, sides.pairs, each) for each in latents)
    problem = "The group `slate` moves all items alike: let it interact with the item."
    _require(bool((first - second)[..., 0].std(1).max() > 1e-4), problem)


def scores_each_item_alone(project: Project, backbone: str) -> None:
    objective, data = _stepped(project, backbone)[0], Dataset.load(project.encoded)
    inputs = next(iter(Batches(data, columns.VALID, objective.heads))).inputs
    alone = Inputs._make([*(x[:1] for x in inputs[:5]), *(x[:1, :1] for x in inputs[5:])])
    among_others = objective.network(inputs)[:1, :1]
    problem = "An item's score depends on the other items, or on chance."
    _require(torch.allclose(objective.network(alone), among_others, atol=1e-4), problem)


def is_served_as_it_was_trained(project: Project, backbone: str) -> None:
    objective, data = _stepped(project, backbone)[0], Dataset.load(project.encoded)
    with tempfile.TemporaryDirectory() as scratch:
        saved, model = Path(scratch, "checkpoint"), Path(scratch, "model")
        Checkpoint(data.encoder, objective).save(saved)
        export(Checkpoint.load(saved), None, load_params(project.params_file).as_schema, model)
        served = HeldOut.load(project).predict(SavedModel.load(model)).predictions
    batches = Batches(data, columns.TEST, objective.heads)
    expected = objective.heads(score_rows(objective.predict, batches, data, columns.TEST).logits)
    unit = np.abs(served).max(0).clip(min=1)  # rounding grows with an outcome's scale
    found, wanted = np.sort([served, expected.numpy()], 1) / unit
    same = np.allclose(found, wanted, rtol=1e-5, atol=1e-6)
    _require(same, "Saved, exported and served, it predicts otherwise.")


CONTRACT: list[Callable[[Project, str], None]] = [
    learns_with_each_method,
    lets_the_slate_reorder_items,
    scores_each_item_alone,
    is_served_as_it_was_trained,
]


def _stepped(
    project: Project, backbone: str, method: str = "sar_plus"
) -> tuple[Baseline, list[float]]:
    """An objective after some steps on one batch, and its losses."""
    data = Dataset.load(project.encoded)
    model = Model(hidden=[16, 8], learning_rate=0.01)
    model = model.model_copy(update={"backbone": backbone, "method": method})
    objective = new_objective(data.encoder.layout, model)
    optimizer = Optimizer(objective, model, ALONE)
    batch, losses = next(iter(TrainingBatches(data, objective.heads, model))), []
    for _ in range(STEPS):
        loss = objective(batch).total
        optimizer.step(optimizer.gradients(loss))
        losses.append(float(loss.detach()))
    for parameter in objective.parameters():  # views of the optimizer's one vector
        parameter.data = parameter.data.clone()
    return objective.eval(), losses


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise SlaterankError(problem)
