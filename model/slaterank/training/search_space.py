"""What the tuner may change. Ranges lie around the written values, so few trials go far."""

import optuna

from slaterank.config.model import Model
from slaterank.training.records import Settings

# A name, and the factor by which its value may be larger or smaller.
COMMON = {
    "learning_rate": 2.5,
    "id_learning_rate": 2.5,
    "embedding_l2": 3,
    "embedding_noise": 2,
    "id_dropout": 4,
}
EXTRA_TERMS = {
    "baseline": [],
    "pfd": ["distillation_weight"],
    "sar": ["similarity_weight"],
    "sar_plus": [
        "similarity_weight",
        "slate_prediction_weight",
        "slate_path_weight",
    ],
}
MAX_DROPOUT = 0.9
SEED_STEP = 1000
OFF_BELOW = 1 / 4  # of the written value: the low end of an extra term's range turns it off


def suggest(trial: optuna.Trial, model: Model, place: int) -> Settings:
    """A value that is written as 0 stays 0. Each `place` in the study has a seed of its own."""
    settings: Settings = {"seed": model.seed + SEED_STEP * place}
    for name in _dimensions(model):
        written = getattr(model, name)
        settings[name] = trial.suggest_categorical(
            name, sorted({-(-written // 2), written, written * 2})
        )
    for name, factor in COMMON.items():
        if written := getattr(model, name):
            high = written * factor
            high = min(high, max(MAX_DROPOUT, written)) if name == "id_dropout" else high
            settings[name] = trial.suggest_float(name, written / factor, high, log=True)
    for name in EXTRA_TERMS[model.method]:
        if written := getattr(model, name):
            span = 10 if name == "similarity_weight" else 3
            value = trial.suggest_float(name, written / 6, written * span, log=True)
            optional = model.method == "sar_plus"
            settings[name] = 0.0 if optional and value < written * OFF_BELOW else value
    return settings


def first_trials(model: Model) -> list[Settings]:
    """The values as written, twice: the second seed is a partner, and shows how much is luck."""
    return [{name: value for name, value in tuned_values(model).items() if value}] * 2


def tuned_values(model: Model) -> Settings:
    names = (*_dimensions(model), *COMMON, *EXTRA_TERMS[model.method])
    return {name: getattr(model, name) for name in names}


def _dimensions(model: Model) -> list[str]:
    return ["embedding_dim"] if model.method == "baseline" else ["embedding_dim", "latent_dim"]
