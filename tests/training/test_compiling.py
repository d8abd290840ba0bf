import pytest
import torch

from slaterank import SlaterankError
from slaterank.config.model import Model
from slaterank.training.batches import Batch
from slaterank.training.compiling import REPAYING_ROWS, Step
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective


@pytest.mark.parametrize(
    ("wanted", "rows", "compiled"),
    [
        (None, REPAYING_ROWS, set()),
        (None, 2 * REPAYING_ROWS, {10}),
        (True, 1000, {10, 9}),
        (False, 100 * REPAYING_ROWS, set()),
    ],
)
def test_counts_alone_decide_which_shapes_are_compiled(monkeypatch, wanted, rows, compiled):
    monkeypatch.setattr(Step, "_compile", lambda *_: lambda *_: None)
    step = Step(lambda *_: None, Model(compile=wanted), rows)
    for length in [9, *[10] * 3] * 100 + [8] * 10:
        step(Batch(*[torch.zeros(1, length)] * 15), True)
    assert {shape[1] for shape, _ in step.compiled} == compiled


def test_without_a_compiler_only_a_request_for_it_fails(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not Step(print, Model(), 100 * REPAYING_ROWS).compiles
    with pytest.raises(SlaterankError, match=r"`model.compile` needs"):
        Step(print, Model(compile=True), 1)


@pytest.mark.slow
def test_compiled_steps_train_as_plain_ones_do(feed):
    def trained(compiled):
        exact = {"embedding_noise": 0, "precision": "float32"}  # it draws and rounds otherwise
        model = Model(method="baseline", hidden=[8], epochs=1, compile=compiled, **exact)
        objective, runs = new_objective(feed.encoder.layout, model), []
        objective.register_forward_hook(lambda *_: runs.append(1))
        return fit(objective, feed, model).objective.state_dict(), len(runs)

    (compiled, compiled_runs), (plain, plain_runs) = trained(True), trained(False)
    assert compiled_runs < plain_runs / 2
    torch.testing.assert_close(compiled, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_compiled_steps_learn_as_well_with_noise_and_lower_precision(feed, monkeypatch):
    monkeypatch.setattr("slaterank.nn.layers.HEAVY", 0)

    def score(compiled):
        model = Model(hidden=[8, 8], epochs=2, compile=compiled, precision="bfloat16")
        return fit(new_objective(feed.encoder.layout, model), feed, model).score

    assert score(True) == pytest.approx(score(False), abs=0.01)
