import dataclasses

import pytest
import torch

from slaterank.config.model import Model
from slaterank.evaluation.diagnosis import diagnose_slate_path
from slaterank.features.layout import Outcome, SideLayout
from slaterank.nn import backbones
from slaterank.nn.embedding import FieldEmbedding
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.cluster import ALONE
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.optimizer import PRIOR_SQUARES, Optimizer
from slaterank.training.reranking import SlateEvaluation, train_evaluator
from slaterank.training.scoring import Scored, calibrate, score_rows


def fitted(data, **settings):
    model = Model(**{"hidden": [16], "epochs": 3, "precision": "float32"} | settings)
    return fit(new_objective(data.encoder.layout, model), data, model)


def validated(objective, data):
    return score_rows(objective.predict, Batches(data, "valid", objective.heads), data)


def test_sar_plus_reacts_to_the_slate_where_items_crowd_each_other(feed):
    # Small batches: the served path picks the epoch, and here it is at its best after the first.
    trained = fitted(feed, epochs=2, batch_size=48, learning_rate=0.01, slate_path_weight=1.0)
    found = diagnose_slate_path(trained.objective, feed, feed.user[:, 0].numpy()).sensitivity
    assert found.lead.value == pytest.approx(found.own_slate_score - found.other_slate_score)
    assert found.lead.low > 0
    assert found.own_slate_score > found.served_score + 0.05
    assert found.other_slate_score < found.served_score
    assert found.mean_change > 0.05


def test_the_evaluator_sees_the_crowding_that_the_ranker_cannot(feed):
    ranker = fitted(feed, method="baseline").objective
    evaluator = train_evaluator(Checkpoint(feed.encoder, ranker), feed)

    def logits(batch):
        keys = evaluator.describe(ranker.network.item_embedding(batch.item))
        return evaluator(keys, ranker.predict(batch), batch.mask)

    scored = score_rows(logits, Batches(feed, "valid", ranker.heads, whole_slates=True), feed)
    assert scored.score(evaluator.heads) > validated(ranker, feed).score(ranker.heads) + 0.05


def test_the_same_seed_gives_the_same_weights_and_another_does_not(feed):
    first, again, other = (fitted(feed, epochs=1, seed=seed).objective for seed in (1, 1, 2))
    assert all(map(torch.equal, first.parameters(), again.parameters(), strict=True))
    assert not all(map(torch.equal, first.parameters(), other.parameters(), strict=True))


def test_early_stopping_restores_the_best_epoch(make_feed):
    data = make_feed([6] * 300)
    result = fitted(
        data, method="baseline", epochs=30, learning_rate=0.03, embedding_l2=0, patience=2
    )
    scores = [epoch.valid_score for epoch in result.curve]
    assert scores.index(result.score) == len(scores) - 3
    restored = validated(result.objective, data).score(result.objective.heads)
    assert restored == pytest.approx(result.score, abs=1e-4)


class Regularized(backbones.Deep):
    def __init__(self, shape):
        super().__init__(shape)
        self.norm, self.dropout = torch.nn.BatchNorm1d(shape.hidden[0]), torch.nn.Dropout(0.5)

    def forward(self, parts):
        hidden = self.norm(parts["hidden"].flatten(0, 1)).view_as(parts["hidden"])
        return super().forward({"hidden": self.dropout(hidden)})


@pytest.fixture
def regularized(feed, monkeypatch):
    """A backbone with dropout and batch normalization: the one that took the steps, and the fit."""
    monkeypatch.setitem(backbones.BACKBONES, Model().backbone, Regularized)
    model = Model(method="baseline", hidden=[16], epochs=1, precision="float32")
    stepped = new_objective(feed.encoder.layout, model)
    return stepped, fit(stepped, feed, model)


def test_validation_and_calibration_see_the_network_as_it_is_served(feed, regularized):
    stepped, result = regularized
    returned = validated(result.objective, feed)
    served, heads = validated(result.objective.eval(), feed), result.objective.heads
    assert torch.equal(returned.logits, served.logits)
    assert result.score == pytest.approx(served.score(heads), abs=1e-5)
    assert abs(heads(served.logits).mean() - served.labels.mean()) < 1e-3
    assert stepped.training


def test_the_average_carries_the_buffers(regularized):
    stepped, result = regularized
    own, averaged = (one.network.backbone.norm for one in (stepped, result.objective))
    assert own.running_mean.any()
    torch.testing.assert_close(dict(averaged.named_buffers()), dict(own.named_buffers()))


def test_the_evaluator_learns_from_a_ranker_without_dropout(feed, regularized):
    objective = SlateEvaluation(Checkpoint(feed.encoder, regularized[0]))
    batch = next(iter(Batches(feed, "valid", objective.heads, whole_slates=True)))
    assert torch.equal(objective.predict(batch), objective.predict(batch))


def test_held_out_labels_change_no_weight(feed):
    flipped = torch.where(feed.holds("train")[:, None], feed.labels, 1 - feed.labels)
    first, second = (
        fitted(data, epochs=1).objective
        for data in (feed, dataclasses.replace(feed, labels=flipped))
    )
    assert all(map(torch.equal, first.parameters(), second.parameters(), strict=True))


@pytest.mark.parametrize("encoder", ["sum", "lstm", "attention", "transformer"])
def test_slates_of_1_and_300_items_and_batches_of_one_row_train(make_feed, encoder):
    data = make_feed([1] * 151 + [300] * 4)
    result = fitted(data, slate_encoder=encoder, epochs=1, batch_size=1 if encoder == "sum" else 64)
    assert validated(result.objective, data).logits.isfinite().all()


def test_every_unknown_row_is_trained(feed):
    model = Model(hidden=[16], epochs=1, id_dropout=0)
    start = new_objective(feed.encoder.layout, model).network
    end = fit(new_objective(feed.encoder.layout, model), feed, model).objective.network
    for side in ("user", "item"):
        rows = getattr(feed.encoder.layout, side).unknown
        before, after = (getattr(n, f"{side}_embedding").table.weight for n in (start, end))
        assert (before[rows] != after[rows]).any(1).all()
        assert not after[0].any()


def test_an_embedding_step_is_adagrad_on_the_rows_looked_up():
    embedding = FieldEmbedding(SideLayout(4, 4, [1], [1]), 2, 0.0)
    table, head = embedding.table, torch.nn.Linear(1, 1)
    before = table.weight.clone()
    model = Model(embedding_dim=2, id_learning_rate=20.0)  # 1.0 in the first of 20 steps
    optimizer = Optimizer(torch.nn.ModuleList([embedding, head]), model, ALONE)
    vectors = table(torch.tensor([[1, 0], [1, 2]]))
    optimizer.step(optimizer.gradients((vectors * torch.tensor([[3.0, 3.0], [4.0, -4.0]])).sum()))
    # Row 1 got (3, 3) and (4, -4), whose mean squares add up to 25. Row 2 got the latter alone.
    expected = torch.tensor([[0, 0], [-7, 1], [-4, 4], [0, 0]])
    expected = expected / (torch.tensor([[0], [25], [16], [0]]) + PRIOR_SQUARES / 2).sqrt()
    torch.testing.assert_close(table.weight - before, expected)


def test_calibration_recovers_a_known_distortion(feed):
    generator = torch.Generator().manual_seed(0)
    truth = torch.randn(50_000, 1, generator=generator)
    labels = torch.bernoulli(truth.sigmoid(), generator=generator)
    heads = Heads(feed.encoder.outcomes)
    calibrate(
        heads, Scored(torch.arange(len(truth)), 2 * truth + 3, labels, torch.ones(len(truth)), None)
    )
    assert float(heads.slope) == pytest.approx(0.5, abs=0.02)
    assert float(heads.intercept) == pytest.approx(-1.5, abs=0.06)


def test_an_outcome_that_is_mostly_zero_is_predicted_at_its_mean_and_never_below_zero():
    generator = torch.Generator().manual_seed(0)
    chance = torch.rand(50_000, 1, generator=generator) * 0.1
    revenue = torch.bernoulli(chance, generator=generator) * 20
    heads = Heads([Outcome("revenue", "regression", None, 1.0, 1.0, 1.0, 0.0, 1.0, [], 0.0)])
    calibrate(
        heads, Scored(torch.arange(len(chance)), chance, revenue, torch.ones(len(chance)), None)
    )  # what Huber learns
    assert float(heads(chance).mean()) == pytest.approx(float(revenue.mean()), rel=0.02)
    assert float(heads(torch.tensor([-5.0]))) == 0


def test_the_evaluator_trains_on_whole_slates_even_if_its_ranker_does_not(feed):
    data = dataclasses.replace(feed, split=(torch.arange(len(feed.split)) % 3).to(torch.int8))
    model = Model(method="baseline", position_bias=False, hidden=[16], epochs=1)
    ranker = new_objective(data.encoder.layout, model)

    def lengths(objective):
        seen = set()
        objective.register_forward_pre_hook(lambda _, given: seen.add(given[0].mask.shape[1]))
        fit(objective, data, model)
        return seen

    assert lengths(SlateEvaluation(Checkpoint(data.encoder, ranker))) == {6}
    assert lengths(ranker) == {2}
