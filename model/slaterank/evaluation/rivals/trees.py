"""LightGBM on the recipe's features, with the same rows and the same measure as the network."""

from typing import Any

import lightgbm
import numpy as np
import psutil
from joblib import cpu_count

from slaterank.columns import TRAIN, VALID
from slaterank.evaluation.rivals.recipe import Matrix
from slaterank.evaluation.rivals.table import Table
from slaterank.metrics import Array, selection_score

Settings = dict[str, Any]

MOST_ROUNDS, PATIENCE = 2000, 30
THREADED_ROWS = 50_000
FIXED: Settings = {
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
    "seed": 0,
}
USUAL: Settings = {
    "learning_rate": 0.06,
    "num_leaves": 48,
    "min_data_in_leaf": 200,
    "feature_fraction": 0.5,
    "lambda_l2": 10.0,
}
RANGES = {
    "learning_rate": (0.03, 0.1),
    "num_leaves": (6, 192),
    "min_data_in_leaf": (20, 2000),
    "feature_fraction": (0.1, 1.0),
    "lambda_l2": (0.1, 1000.0),
}


class Trees:
    """For one task. The number of threads does not change the result."""

    def __init__(self, table: Table, matrix: Matrix, task: int, threads: int | None = None) -> None:
        self.table, self.matrix = table, matrix
        self.train, self.valid = table.labelled(task, TRAIN), table.labelled(task, VALID)
        self.threads = threads or _useful_threads(len(self.train[0]))
        binary = table.data.encoder.outcomes[task].kind == "binary"
        objective = "binary" if binary else "regression"
        self.fixed = FIXED | {"objective": objective, "num_threads": self.threads}
        self._train = self._rows(*self.train)
        self._valid = self._rows(*self.valid, reference=self._train)

    @property
    def can_learn(self) -> bool:
        return all(len(np.unique(labels)) > 1 for _, labels in (self.train, self.valid))

    def tune(self, trials: int) -> Settings:
        """The best settings, with their number of rounds. The first trial has the usual ones."""
        if not trials:
            return self._tried(USUAL)[1]
        import optuna

        def score(trial: optuna.Trial) -> float:
            drawn = {
                name: trial.suggest_int(name, low, high, log=True)
                if isinstance(low, int) and isinstance(high, int)
                else trial.suggest_float(name, low, high, log=True)
                for name, (low, high) in RANGES.items()
            }
            found, settings = self._tried(drawn)
            trial.set_user_attr("settings", settings)
            return found

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=6)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.enqueue_trial(USUAL)
        study.optimize(score, trials)
        return dict(study.best_trial.user_attrs["settings"])

    def fit(self, settings: Settings) -> lightgbm.Booster:
        """As the network does, the final trees learn from the validation rows too."""
        rows, labels = map(np.concatenate, zip(self.train, self.valid, strict=True))
        given: Settings = self.fixed | settings
        rounds = round(given.pop("rounds") * len(rows) / len(self.train[0]))
        return lightgbm.train(given, self._rows(rows, labels, reference=self._train), rounds)

    def _tried(self, settings: Settings) -> tuple[float, Settings]:
        """Rounds are added until the validation loss stops falling."""
        stop, given = lightgbm.early_stopping(PATIENCE, verbose=False), self.fixed | settings
        booster = lightgbm.train(given, self._train, MOST_ROUNDS, [self._valid], callbacks=[stop])
        at, labels = self.valid
        score = selection_score(labels, self.predict(booster, at), self.table.slate[at])
        return score, settings | {"rounds": booster.best_iteration}

    def predict(self, booster: lightgbm.Booster, at: Array) -> Array:
        return np.asarray(booster.predict(self.matrix.values[at], num_threads=self.threads))

    def _rows(self, at: Array, labels: Array, **more: Any) -> lightgbm.Dataset:
        values, categorical = self.matrix
        more |= {"categorical_feature": categorical, "params": self.fixed}
        return lightgbm.Dataset(values[at], labels, weight=self.table.weights[at], **more)


def _useful_threads(rows: int) -> int:
    """Threads wait for each other: on few rows or on busy cores, one is many times faster."""
    if rows < THREADED_ROWS:
        return 1
    idle = sum(1 - busy / 100 for busy in psutil.cpu_percent(0.2, percpu=True))
    return max(1, min(int(cpu_count()), round(idle)))
