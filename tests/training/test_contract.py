"""What every backbone does: with each method, on one task or several, trained and served."""

import dataclasses
from itertools import islice
from typing import get_args

import numpy as np
import pytest
import torch

from slaterank.config import load_params
from slaterank.config.model import BackboneName, Method, Model, SlateEncoderName
from slaterank.nn.backbones import BACKBONES
from slaterank.nn.network import Inputs
from slaterank.nn.slate_encoders import SLATE_ENCODERS
from slaterank.ranking.model import SavedModel
from slaterank.serving.held_out import HeldOut
from slaterank.training import replay
from slaterank.training.batches import Batches, TrainingBatches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.cluster import ALONE
from slaterank.training.dataset import Dataset
from slaterank.training.export import export
from slaterank.training.fit import fit
from slaterank.training.objectives import OBJECTIVES, new_objective
from slaterank.training.optimizer import Optimizer
from slaterank.training.scoring import score_rows

each_backbone = pytest.mark.parametrize("backbone", BACKBONES)


@pytest.fixture(scope="module")
def news(built_project):
    return Dataset.load(built_project.encoded)


def stepped(data, steps, **settings):
    """An objective after some steps on one batch, and its losses."""
    model = Model(hidden=[16, 8], learning_rate=0.01, **settings)
    objective = new_objective(data.encoder.layout, model)
    optimizer = Optimizer(objective, model, ALONE)
    batch, losses = next(iter(TrainingBatches(data, objective.heads, model))), []
    for _ in range(steps):
        loss = objective(batch).total
        optimizer.step(optimizer.gradients(loss))
        losses.append(float(loss.detach()))
    for parameter in objective.parameters():  # views of the optimizer's one vector
        parameter.data = parameter.data.clone()
    return objective.eval(), losses


def test_params_name_exactly_what_exists():
    assert set(get_args(BackboneName)) == set(BACKBONES)
    assert set(get_args(SlateEncoderName)) == set(SLATE_ENCODERS)
    assert set(get_args(Method)) == set(OBJECTIVES)


@each_backbone
@pytest.mark.parametrize("method", OBJECTIVES)
def test_each_method_lowers_its_loss_on_several_tasks(news, backbone, method):
    _, losses = stepped(news, 10, backbone=backbone, method=method)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    "settings",
    [{"backbone": name} for name in BACKBONES]
    + [{"method": name} for name in OBJECTIVES]
    + [{"slate_encoder": name} for name in SLATE_ENCODERS]
    + [{"precision": "bfloat16"}],
    ids=str,
)
def test_replayed_steps_train_as_plain_ones_do(news, settings, monkeypatch):
    model = Model(**{"hidden": [16, 8], "epochs": 1, "precision": "float32"} | settings)

    def trained():
        objective, runs = new_objective(news.encoder.layout, model), []
        objective.register_forward_hook(lambda *_: runs.append(1))
        result = fit(objective, news, model, through=lambda batches, _: islice(batches, 18))
        return result.objective.state_dict(), len(runs)

    monkeypatch.setattr(replay, "PLAIN_CALLS", 1)
    replayed, replayed_runs = trained()
    monkeypatch.setattr(replay, "MAX_RECORDINGS", 0)
    plain, plain_runs = trained()
    assert replayed_runs < plain_runs / 2
    torch.testing.assert_close(replayed, plain)


@each_backbone
def test_it_learns_one_task(feed, backbone):
    model = Model(backbone=backbone, method="baseline", hidden=[16, 8], epochs=2)
    assert 0.63 < fit(new_objective(feed.encoder.layout, model), feed, model).score < 0.72


@each_backbone
def test_the_latent_can_reorder_candidates(news, backbone):
    objective, _ = stepped(news, 5, backbone=backbone)
    sides = objective.sides(next(iter(Batches(news, "valid", objective.heads))))
    first, second = (
        objective.network.logits(sides.user, sides.pairs, torch.full((1, 1, 16), value))[..., 0]
        for value in (-3.0, 3.0)
    )
    assert (first - second).std(1).max() > 1e-4


@each_backbone
@pytest.mark.slow
def test_it_is_saved_and_served_with_the_same_predictions(built_project, news, backbone, tmp_path):
    objective, _ = stepped(news, 10, backbone=backbone)
    Checkpoint(news.encoder, objective).save(tmp_path / "checkpoint")
    schema = load_params(built_project.params_file).as_schema
    export(Checkpoint.load(tmp_path / "checkpoint"), None, schema, tmp_path / "model")
    served = HeldOut.load(built_project).predict(SavedModel.load(tmp_path / "model")).predictions
    scored = score_rows(objective.predict, Batches(news, "test", objective.heads), news, "test")
    expected = objective.heads(scored.logits).numpy()
    np.testing.assert_allclose(np.sort(served, 0), np.sort(expected, 0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", OBJECTIVES)
def test_padding_and_neighbours_do_not_change_what_is_served(make_feed, method):
    data = dataclasses.replace(make_feed([5, 2]), split=torch.zeros(7, dtype=torch.int8))
    objective, _ = stepped(data, 3, method=method)
    (batch,) = Batches(data, "train", objective.heads)
    alone = batch._replace(**{name: getattr(batch, name)[:, :1] for name in Inputs._fields[5:]})
    torch.testing.assert_close(objective.predict(alone), objective.predict(batch)[:, :1])
