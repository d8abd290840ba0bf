"""Slate terms from the data, the second network, and going on through held-out rows."""

import copy
import dataclasses

import numpy as np
import pytest
import torch

from slaterank.config import load_params
from slaterank.config.model import Model
from slaterank.ranking.model import SavedModel
from slaterank.serving.held_out import HeldOut
from slaterank.training.batches import Batches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.choosing import trials_for
from slaterank.training.dataset import Dataset
from slaterank.training.finishing import paired, through_held_out
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.recipe import finish
from slaterank.training.scoring import score_rows
from slaterank.training.slate_terms import from_the_data


def fitted(data, **settings):
    model = Model(**{"method": "baseline", "hidden": [8], "epochs": 2} | settings)
    return Checkpoint(
        data.encoder, fit(new_objective(data.encoder.layout, model), data, model).objective
    )


def predictions(model, data, split):
    scored = score_rows(model.predict, Batches(data, split, model.heads), data, split)
    return scored.rows, model.heads(scored.logits)


def same(first, second):
    pairs = zip(*(each.objective.state_dict().values() for each in (first, second)), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_slate_terms_follow_from_the_data(make_feed):
    random = make_feed([6] * 2000)
    assert from_the_data(random, Model()) == {"slate_prediction_weight": 0}
    personal = 2 + (random.user.repeat_interleave(6, 0) + random.item % 6) % 60
    assert from_the_data(dataclasses.replace(random, item=personal), Model()) == {}
    assert from_the_data(make_feed([1] * 3000), Model())["slate_path_weight"] == 0
    assert from_the_data(random, Model(method="sar")) == {}


def test_the_size_of_the_log_decides_the_trials():
    rows = [0, 50_000, 100_000, 100_001, 4_999_999, 5_000_000]
    assert list(map(trials_for, rows)) == [8, 8, 4, 2, 2, 0]


def test_a_second_network_is_kept_only_if_the_average_is_better(feed):
    good = fitted(feed)
    noisy = copy.deepcopy(good)
    noisy.objective.network.item_embedding.table.weight.normal_(std=3)
    assert paired(noisy, good, feed).partner is good.objective
    assert paired(good, noisy, feed) is good


def test_only_the_shipped_model_learns_from_the_test_rows(feed):
    """One item appears only in them, and is always clicked."""
    is_new, tested = (feed.item == 2).flatten(), feed.holds("test")
    item = torch.where((is_new & ~tested)[:, None], 3, feed.item)
    data = dataclasses.replace(feed, item=item, labels=torch.where(is_new[:, None], 1, feed.labels))
    before = fitted(data)
    twins = through_held_out(before, data)
    flipped = torch.where(tested[:, None], 1 - data.labels, data.labels)
    other = through_held_out(before, dataclasses.replace(data, labels=flipped))
    assert (same(twins.twin, other.twin), same(twins.twin, before)) == (True, False)

    known = twins.twin.objective.network.item_embedding.table.weight
    assert torch.equal(known[2], known[1])  # as an unknown item
    (rows, twin), (_, shipped) = (predictions(each, data, "test") for each in twins)
    rise = (shipped - twin).flatten()
    assert rise[is_new[rows]].min() > rise[~is_new[rows]].quantile(0.5)
    assert rise[is_new[rows]].mean() > rise[~is_new[rows]].quantile(0.9)
    assert float(shipped.mean()) == pytest.approx(float(data.labels[rows].mean()), abs=0.01)


def test_a_model_can_stop_at_the_training_rows(feed):
    before = fitted(feed, trains_through="train", epochs=1)
    assert all(each is before for each in through_held_out(before, feed))


@pytest.mark.slow
def test_two_networks_and_their_twin_are_served_as_trained(built_project, tmp_path):
    data = Dataset.load(built_project.encoded)
    first, second = fitted(data, epochs=1), fitted(data, epochs=1, seed=1, embedding_dim=8)
    Checkpoint(data.encoder, first.objective, second.objective).save(tmp_path / "both")
    params = load_params(built_project.params_file)
    twins = finish(Checkpoint.load(tmp_path / "both"), data, params, tmp_path / "model")
    for model, twin in (twins.twin, True), (twins.shipped, False):
        served = HeldOut.load(built_project).predict(SavedModel.load(tmp_path / "model", twin=twin))
        expected = np.sort(predictions(model, data, "test")[1], 0)
        np.testing.assert_allclose(np.sort(served.predictions, 0), expected, rtol=1e-5, atol=1e-6)
