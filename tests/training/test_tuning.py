import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import optuna
import pytest
import torch
from optuna.trial import create_trial

from slaterank.config.model import Model, Tune
from slaterank.experiments.study import Plan, run_study
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.choosing import choose
from slaterank.training.recipe import train
from slaterank.training.reranking import train_evaluator
from slaterank.training.search_space import first_trials, suggest
from slaterank.training.tuning import EarlierRoundsPruner, Job, tune

MODEL = Model(method="baseline", hidden=[8], epochs=1)

KILLED_IN_THE_SECOND_TRIAL = """
import os, sys
from pathlib import Path
from slaterank.config.model import Model
from slaterank.config.model import Tune
from slaterank.training import tuning

def die(trial):
    tuning.Job.fit = lambda *_: os.kill(os.getpid(), 9)

job = tuning.Job(Path(sys.argv[1]), Model.model_validate_json(sys.argv[3]))
tuning.tune(job, Tune(trials=3, parallel=1), Path(sys.argv[2]), die)
"""


def outcome(trials):
    return [(trial.settings, pytest.approx(trial.valid_score)) for trial in trials]


@pytest.mark.slow
def test_a_killed_study_resumes_and_ends_as_if_it_had_not_been(feed_folder, tmp_path):
    arguments = [feed_folder, tmp_path / "killed", MODEL.model_dump_json()]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_SECOND_TRIAL, *arguments])
    assert killed.returncode == -signal.SIGKILL
    job, budget, rerun = Job(feed_folder, MODEL), Tune(trials=3, parallel=1), []
    resumed = tune(job, budget, tmp_path / "killed", rerun.append)
    assert len(rerun) == 2
    assert outcome(resumed) == outcome(tune(job, budget, tmp_path / "whole"))
    assert len({str(trial.settings) for trial in resumed}) == 3


@pytest.mark.parametrize("kept", [0.001, 0.3, 0.6, 0.999])
def test_a_journal_that_ends_in_half_a_line_resumes(feed_folder, tmp_path, kept):
    job, budget = Job(feed_folder, MODEL), Tune(trials=2, parallel=1)
    whole = tune(job, budget, tmp_path)
    (journal,) = tmp_path.glob("*.journal")
    text = journal.read_bytes()
    journal.write_bytes(text[: int(kept * len(text))].rstrip(b"}\n"))
    resumed = tune(job, budget, tmp_path)
    assert [trial.state for trial in resumed] == ["complete"] * 2
    assert tune(job, budget, tmp_path) == resumed
    assert kept < 0.999 or outcome(resumed) == outcome(whole)


@pytest.mark.parametrize("seed", [20260101, 2**64 - 1, 10**30])
def test_any_seed_tunes_and_trains_an_evaluator(feed, feed_folder, tmp_path, seed):
    job = Job(feed_folder, Model(method="baseline", hidden=[8], epochs=1, seed=seed))
    (trial,) = tune(job, Tune(trials=1, parallel=1), tmp_path)
    assert trial.state == "complete"
    assert train_evaluator(Checkpoint(feed.encoder, job.fit().objective), feed).output.weight.any()


@pytest.mark.slow
def test_trials_side_by_side_end_as_they_do_in_turn_on_one_core(feed_folder, tmp_path, monkeypatch):
    job, budget = Job(feed_folder, MODEL).changed({"epochs": 4}), Tune(trials=6, parallel=2)
    together = tune(job, budget, tmp_path / "together")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    in_turn = tune(job, budget, tmp_path / "in turn")
    assert [(t.state, t.settings, t.valid_score) for t in together] == [
        (t.state, t.settings, t.valid_score) for t in in_turn
    ]


def test_two_tuners_share_one_budget(feed_folder, tmp_path):
    job, budget, ran = Job(feed_folder, MODEL), Tune(trials=4, parallel=1), []
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: tune(job, budget, tmp_path, ran.append), range(2))
    assert first == second
    assert sorted(trial.number for trial in ran) == [0, 1, 2, 3]


@pytest.mark.slow
def test_the_best_trials_are_chosen_and_their_fits_are_as_new_ones(feed, feed_folder, tmp_path):
    budget, fits = Tune(trials=3, parallel=2), tmp_path / "fits"
    trials, chosen = choose(Job(feed_folder, MODEL), budget, tmp_path / "study", fits)
    assert chosen == [t.settings for t in sorted(trials, key=lambda t: -t.valid_score)[:2]]
    assert sorted(path.name for path in fits.iterdir()) == ["0", "1"]
    assert not list(tmp_path.glob("study/*.fit"))
    kept, anew = (train(feed, MODEL, chosen, each)[0] for each in (fits, tmp_path / "none"))
    for members in zip(kept.members, anew.members, strict=True):
        torch.testing.assert_close(*(member.state_dict() for member in members), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epochs", "gain", "widths", "chosen"),
    [(2, -1, [4, 4], 4), (5, -1, [4, 4, 48, 48], 48), (5, 1, [4, 4, 48, 48], 4)],
)
def test_wider_embeddings_are_tried_after_long_fits_and_must_gain(
    feed_folder, tmp_path, monkeypatch, epochs, gain, widths, chosen
):
    monkeypatch.setattr("slaterank.training.choosing.TRIAL_ROWS", 0)
    monkeypatch.setattr("slaterank.training.choosing.WIDE_GAIN", gain)
    job = Job(feed_folder, MODEL).changed({"embedding_dim": 4, "epochs": epochs, "patience": 5})
    trials, settings = choose(job, Tune(parallel=1), tmp_path / "study", tmp_path / "fits")
    assert [(t.number, t.settings["embedding_dim"]) for t in trials] == list(enumerate(widths))
    assert [each["embedding_dim"] for each in settings] == [chosen, chosen]
    assert Checkpoint.load(tmp_path / "fits" / "0").objective.model.embedding_dim == chosen


def test_the_first_trials_have_the_values_as_written_and_seeds_of_their_own():
    trials = map(optuna.trial.FixedTrial, first_trials(Model()))
    first, second = (suggest(trial, Model(), place) for place, trial in enumerate(trials))
    assert all(first[name] == getattr(Model(), name) for name in first)
    assert {name for name in first if first[name] != second[name]} == {"seed"}


@pytest.mark.parametrize(
    ("scores", "rival_round", "pruned"),
    [([0.5, 0.6, 0.61], 1, True), ([0.5, 0.6, 0.69], 1, False), ([0.5, 0.6, 0.61], 0, False)],
)
def test_a_trial_is_pruned_when_it_cannot_catch_an_earlier_round(scores, rival_round, pruned):
    study = optuna.create_study(direction="maximize")
    study.add_trial(create_trial(value=0.7, intermediate_values={1: 0.6, 2: 0.7}))
    trial = create_trial(
        value=0, intermediate_values=dict(enumerate(scores, 1)), user_attrs={"round": rival_round}
    )
    assert EarlierRoundsPruner().prune(study, trial) == pruned


def test_a_study_has_each_arm_and_does_not_train_twice(feed_folder, tmp_path):
    budget = Tune(trials=1, parallel=1)
    plan = Plan(["baseline", "sar"], ["fm"], ["sum", "lstm"], [5.0], True, 2, budget)
    arms = list(run_study(Job(feed_folder, MODEL), plan, tmp_path))
    assert [(a.method, a.slate_encoder, a.shuffled, a.swept_weight) for a in arms] == [
        ("baseline", "sum", False, None),
        ("sar", "sum", False, None),
        ("sar", "sum", True, None),
        ("sar", "sum", False, 5.0),
        ("sar", "lstm", False, None),
    ]
    assert len({auc for arm in arms for auc in arm.test["click"]}) == 10
    again = list(run_study(Job(feed_folder, MODEL), plan, tmp_path))
    assert msgspec.to_builtins(again) == msgspec.to_builtins(arms)  # down to the seconds


def test_a_study_keeps_its_name_when_its_data_moves(feed_folder, tmp_path, monkeypatch):
    before = Job(feed_folder, Model()).digest
    shutil.copytree(feed_folder, tmp_path / "~moved")
    monkeypatch.chdir(tmp_path)
    assert Job(Path("~moved"), Model()).digest == before
