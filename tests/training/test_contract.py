"""What every backbone does: with each method, on one task or several, trained and served."""

import dataclasses
from typing import get_args

import pytest
import torch

from slaterank import SlaterankError
from slaterank.config.model import BackboneName, Method, Model, SlateEncoderName
from slaterank.nn.backbones import BACKBONES, Backbone, SharedLinear, backbone_named
from slaterank.nn.network import Inputs
from slaterank.nn.slate_encoders import SLATE_ENCODERS
from slaterank.project.contract import CONTRACT
from slaterank.training.batches import Batches, TrainingBatches
from slaterank.training.cluster import ALONE
from slaterank.training.fit import fit
from slaterank.training.objectives import OBJECTIVES, new_objective
from slaterank.training.optimizer import Optimizer

each_backbone = pytest.mark.parametrize("backbone", BACKBONES)


def test_params_name_exactly_what_exists():
    assert set(get_args(BackboneName)) == set(BACKBONES)
    assert set(get_args(SlateEncoderName)) == set(SLATE_ENCODERS)
    assert set(get_args(Method)) == set(OBJECTIVES)


@each_backbone
@pytest.mark.parametrize(
    "check", [*CONTRACT[:-1], pytest.param(CONTRACT[-1], marks=pytest.mark.slow)]
)
def test_it_keeps_the_contract(built_project, backbone, check):
    assert check(built_project, backbone) is None


class Additive(Backbone):
    def __init__(self, shape):
        super().__init__()
        self.linear = SharedLinear(shape, sum(shape.outputs))

    def project(self, group, fields):
        return {"logits": self.linear(group, fields)}

    def forward(self, parts):
        return parts["logits"]


class Comparing(Additive):
    def forward(self, parts):
        return parts["logits"] - parts["logits"].mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("backbone", "check", "words"),
    [("Additive", CONTRACT[1], "moves all items alike"), ("Comparing", CONTRACT[2], "other items")],
)
def test_the_contract_names_what_a_backbone_breaks(built_project, backbone, check, words):
    with pytest.raises(SlaterankError, match=words):
        check(built_project, f"{__name__}:{backbone}")


@pytest.mark.parametrize("name", ["nowhere:Net", "json:loads", "json:Missing", "wide"])
def test_what_is_no_backbone_is_named(name):
    with pytest.raises(SlaterankError, match=f"`{name}` is no backbone"):
        backbone_named(name)


@each_backbone
def test_it_learns_one_task(feed, backbone):
    model = Model(backbone=backbone, method="baseline", hidden=[16, 8], epochs=2)
    assert 0.63 < fit(new_objective(feed.encoder.layout, model), feed, model).score < 0.72


@pytest.mark.parametrize("method", OBJECTIVES)
def test_padding_and_neighbours_do_not_change_what_is_served(make_feed, method):
    data = dataclasses.replace(make_feed([5, 2]), split=torch.zeros(7, dtype=torch.int8))
    model = Model(method=method, hidden=[16, 8], learning_rate=0.01)
    objective = new_objective(data.encoder.layout, model)
    optimizer = Optimizer(objective, model, ALONE)
    trained = next(iter(TrainingBatches(data, objective.heads, model)))
    for _ in range(3):
        optimizer.step(optimizer.gradients(objective(trained).total))
    objective.eval()
    (batch,) = Batches(data, "train", objective.heads)
    alone = batch._replace(**{name: getattr(batch, name)[:, :1] for name in Inputs._fields[5:]})
    torch.testing.assert_close(objective.predict(alone), objective.predict(batch)[:, :1])
