import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config.model import Model
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batches, TrainingBatches, with_other_slates
from slaterank.training.objectives import new_objective

slate_sizes = st.lists(st.integers(1, 12) | st.just(300), min_size=12, max_size=60)
quick = settings(max_examples=25, deadline=None, derandomize=True)


def by_row(data, seed=0):
    split = np.random.default_rng(seed).integers(3, size=len(data.split), dtype=np.int8)
    split[:3] = [0, 1, 2]
    return dataclasses.replace(data, split=torch.from_numpy(split))


def counted_rows(batches):
    return sorted(row for b in batches for row in b.rows[b.counted > 0].tolist())


@quick
@given(sizes=slate_sizes, whole=st.booleans())
def test_every_row_of_a_split_comes_once_with_its_own_values(make_feed, sizes, whole):
    data = by_row(make_feed(sizes))
    batches = list(Batches(data, "valid", Heads(data.encoder.outcomes), whole_slates=whole))
    assert counted_rows(batches) == data.holds("valid").nonzero().flatten().tolist()
    slate_of_row = torch.arange(len(sizes)).repeat_interleave(data.sizes)
    for batch in batches:
        assert torch.equal(batch.item[..., :1], data.item[batch.rows])
        assert torch.equal(batch.item[..., 1:], data.profile[data.profile_row[batch.rows]])
        assert torch.equal(batch.user, data.user[slate_of_row[batch.rows[:, 0]]])
        if whole:
            assert torch.equal(batch.mask.sum(1), data.sizes[slate_of_row[batch.rows[:, 0]]])


@quick
@given(sizes=slate_sizes)
def test_held_out_rows_are_context_but_carry_no_weight(make_feed, sizes):
    data = by_row(make_feed(sizes))
    for batch in TrainingBatches(data, Heads(data.encoder.outcomes), Model()):
        trained = batch.mask & data.holds("train")[batch.rows]
        assert torch.equal(batch.targets.weights[..., 0] > 0, trained)


@quick
@given(sizes=slate_sizes, processes=st.integers(2, 3))
def test_processes_get_as_many_batches_each_and_all_rows_together(make_feed, sizes, processes):
    data = by_row(make_feed(sizes))
    heads = Heads(data.encoder.outcomes)
    shares = [list(TrainingBatches(data, heads, Model(), n, processes)) for n in range(processes)]
    assert len({len(share) for share in shares}) == 1
    seen = {row for share in shares for row in counted_rows(share)}
    assert seen == set(data.holds("train").nonzero().flatten().tolist())


@pytest.mark.parametrize("method", ["baseline", "sar_plus"])
def test_the_batch_size_counts_training_rows(make_feed, method):
    data = by_row(make_feed([12] * 2000))
    model = Model(method=method, position_bias=False, batch_size=100)
    objective = new_objective(data.encoder.layout, model)
    whole = objective.trains_on_slates
    batches = list(TrainingBatches(data, objective.heads, model, whole_slates=whole))
    assert counted_rows(batches) == data.holds("train").nonzero().flatten().tolist()
    assert np.mean([b.counted.sum() for b in batches]) == pytest.approx(100, rel=0.05)
    shown = sum(int(b.mask.sum()) for b in batches)
    assert (shown == data.holds("train").sum()) == (method == "baseline")


def test_training_hides_ids_in_its_batches_and_not_in_the_data(feed):
    before = feed.item.clone()
    batches = TrainingBatches(feed, Heads(feed.encoder.outcomes), Model(id_dropout=0.3))
    ids = torch.cat([batch.item[..., 0].flatten() for batch in batches])
    assert 0.28 < (ids == feed.encoder.item[0].unknown).float().mean() < 0.33
    assert torch.equal(feed.item, before)


def test_other_slates_hold_only_real_items_of_the_neighbour(make_feed):
    data = dataclasses.replace(make_feed([3, 1]), split=torch.zeros(4, dtype=torch.int8))
    (batch,) = Batches(data, "train", Heads(data.encoder.outcomes))
    shown = with_other_slates(batch).other[..., :1]
    assert torch.equal(shown[0], data.item[[3, 3, 3]])
    assert torch.equal(shown[1, :1], data.item[:1])
