"""Each loss and formula against values worked out by hand or by a plain loop."""

from itertools import combinations
from math import exp, log, nan

import pytest
import torch

from slaterank.features.layout import Outcome
from slaterank.nn.backbones import FM, Shape
from slaterank.nn.heads import Heads, Score, Targets
from slaterank.nn.sar import joint_loss, similarity_loss, slate_prediction_loss
from slaterank.nn.slate_encoders import SLATE_ENCODERS

CLICK = Outcome("click", "binary", None, 1.0, 0.2, 0.2, 0.2, 0.3, [])
WATCH = Outcome("watch", "regression", "click", 0.5, 40.0, 40.0, 30.0, 10.0, [])
STARS = Outcome("stars", "graded", None, 2.0, 3.0, 3.0, 3.0, 1.0, [1.0, 2.0, 5.0])


def loss(outcomes, logits, labels):
    heads = Heads(outcomes)
    return float(heads.loss(torch.tensor(logits), heads.targets(torch.tensor(labels))))


def test_a_binary_task_has_the_cross_entropy():
    assert loss([CLICK], [[0.0], [log(3)]], [[1.0], [0.0]]) == pytest.approx(log(2) + log(4))


def test_watch_time_has_the_huber_loss_on_clicked_rows_only():
    found = loss([CLICK, WATCH], [[0.0, 0.0]] * 3, [[1, 35.0], [1, 60.0], [0, nan]])
    assert found == pytest.approx(3 * log(2) + 0.5 * (0.5**2 / 2 + (3 - 0.5)))


def test_a_graded_task_is_the_mean_over_its_thresholds():
    assert loss([STARS], [[log(3), log(3)]], [[2.0]]) == pytest.approx(log(4 / 3) + log(4))


def test_predictions_are_in_each_labels_own_unit():
    found = Heads([CLICK, WATCH, STARS])(torch.tensor([[log(3), 2.0, log(3), 0.0]]))
    assert found[0].tolist() == pytest.approx([0.75, 50.0, 1 + 0.75 + 3 * 0.5])


def test_the_score_weighs_a_conditional_task_by_its_condition():
    predictions = torch.tensor([0.25, 80.0])
    by_default = Score([CLICK, WATCH], {"click": None, "watch": None})
    assert float(by_default(predictions)) == pytest.approx(0.25 + 0.25 * 80 / 40)
    assert float(Score([CLICK, WATCH], {"click": 2, "watch": 0.1})(predictions)) == pytest.approx(
        2.5
    )


def test_the_similarity_loss_sums_over_dimensions_and_counted_rows():
    user, slate = torch.tensor([[[1.0, 1.0]]]), torch.tensor([[[4.0, 5.0], [1.0, 2.0], [9.0, 9.0]]])
    similarity = similarity_loss(user, slate, torch.tensor([[1.0, 1.0, 0.0]]))
    assert float(similarity) == 26
    assert float(joint_loss(torch.tensor(2.0), similarity, 0.5)) == 15


def test_slate_prediction_is_a_softmax_over_the_real_items_of_the_batch():
    queries = torch.tensor([[[1.0]], [[-1.0]]])
    keys = torch.tensor([[[1.0], [2.0]], [[0.0], [7.0]]])
    mask = torch.tensor([[True, True], [True, False]])
    first, second = log(exp(1) + exp(2) + 1), log(exp(-1) + exp(-2) + 1)
    expected = (first - 1) + (first - 2) + second
    assert float(slate_prediction_loss(queries, keys, mask)) == pytest.approx(expected)


def test_an_fm_in_groups_is_the_sum_over_all_pairs_of_fields():
    torch.manual_seed(0)
    fm, fields = FM(Shape({"user": 2, "item": 3}, 4, [8], [1])), torch.randn(1, 1, 5, 4)
    torch.nn.init.zeros_(fm.linear.shares["user"].bias)
    torch.nn.init.constant_(fm.pairs, 0.5)
    for share in fm.linear.shares.values():
        torch.nn.init.ones_(share.weight)
    user, item = fm.project("user", fields[:, :, :2]), fm.project("item", fields[:, :, 2:])
    found = fm({name: user[name] + item[name] for name in user})
    expected = fields.sum() + sum(a @ b for a, b in combinations(fields[0, 0], 2))
    torch.testing.assert_close(found.squeeze(), expected)


@pytest.mark.parametrize("name", SLATE_ENCODERS)
def test_a_slate_encoder_sees_every_item_and_no_padding(name):
    torch.manual_seed(0)
    encoder, slate = SLATE_ENCODERS[name](4), torch.randn(1, 5, 4)
    mask = torch.tensor([[True, True, True, False, False]])
    found = encoder(slate, mask)[:, :3]
    torch.testing.assert_close(found, encoder(slate[:, :3], mask[:, :3]))
    slate[0, 2] += torch.tensor([1.0, -1.0, 2.0, 0.0])
    assert not torch.allclose(found[:, 0], encoder(slate, mask)[:, 0])


def test_the_listwise_loss_is_least_at_the_calibrated_predictions():
    heads = Heads([Outcome("click", "binary", None, 1.0, 0.4, 0.4, 0.4, 0.5, [])])
    chances, weights = torch.tensor([[[0.1], [0.3], [0.7], [0.9]]]), torch.tensor([1, 10, 1, 0])
    targets = Targets(chances, weights[None, :, None].float())
    gradients = [
        torch.autograd.grad(heads.listwise_loss(logits.requires_grad_(), targets), logits)[0]
        for logits in (chances.logit(), chances.flip(1).logit())
    ]
    assert gradients[0].abs().max() < 1e-6 < 0.01 < gradients[1].abs().max()
