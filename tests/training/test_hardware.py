import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
import torch
from joblib import cpu_count

from slaterank.config.model import Model, Tune
from slaterank.errors import SlaterankError
from slaterank.training.fit import fit
from slaterank.training.objectives import new_objective
from slaterank.training.tuning import Job, tune

SMALL = Model(method="baseline", hidden=[8], epochs=1)

has_gpu = torch.cuda.is_available()


@pytest.fixture(autouse=True)
def restored_torch():
    yield
    torch.set_num_threads(1)
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for _ in range(cpu_count()):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        yield


def weights(data, model):
    return fit(new_objective(data.encoder.layout, model), data, model).objective.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, pytest.param({"threads": 2}, marks=pytest.mark.soak)], ids=str
)
def test_a_busy_machine_trains_the_same_model(make_feed, settings):
    data, model = make_feed([20] * 15_000), Model(epochs=1, **settings)
    torch.set_num_threads(2)
    quiet = weights(data, model)
    with busy_cores():
        torch.testing.assert_close(weights(data, model), quiet, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "quota", "threads"), [({}, 2, 1), ({"threads": 64}, 1, 1), ({"threads": 64}, 2, 2)]
)
def test_threads_follow_the_settings_and_the_quota(
    feed_folder, monkeypatch, settings, quota, threads
):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(quota))  # joblib takes the least of all limits
    torch.set_num_threads(3)
    used = []
    job = Job(feed_folder, SMALL).changed(settings)
    job.fit(lambda epoch: used.append(torch.get_num_threads()))
    assert used == [min(threads, cpu_count())]
    assert job.one_of(2).model.threads == 1


def test_a_gpu_is_not_used_unasked(feed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    stepped = new_objective(feed.encoder.layout, SMALL)
    fit(stepped, feed, SMALL)
    assert stepped.position.is_cpu


@pytest.mark.skipif(has_gpu, reason="there is a GPU")
def test_a_missing_gpu_is_named_and_spoils_no_study(feed_folder, tmp_path):
    job = Job(feed_folder, SMALL).changed({"device": "cuda"})
    for start in (job.fit, lambda: tune(job, Tune(trials=1, parallel=1), tmp_path)):
        with pytest.raises(SlaterankError, match=r"`model\.device` is cuda.*set it to cpu"):
            start()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not has_gpu, reason="there is no GPU")
@pytest.mark.parametrize("encoder", ["sum", "lstm", "attention", "transformer"])
def test_a_gpu_trains_the_same_model_twice(feed, encoder):
    model = Model(device="cuda", slate_encoder=encoder, epochs=2)
    torch.testing.assert_close(weights(feed, model), weights(feed, model), rtol=0, atol=0)
