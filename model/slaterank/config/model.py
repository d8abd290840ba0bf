"""The `model` and `tune` sections."""

import re
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from slaterank.config.section import Section

Method = Literal["baseline", "pfd", "sar", "sar_plus"]
BackboneName = Literal["fm", "wide_deep", "ncf", "deepfm", "dcn_v2", "mmoe", "ple"]
SlateEncoderName = Literal["sum", "lstm", "attention", "transformer"]


def _is_backbone(name: str) -> str:
    if name not in get_args(BackboneName) and not re.fullmatch(r"\w+(\.\w+)*[:.]\w+", name):
        raise ValueError(f"choose from {', '.join(get_args(BackboneName))}, or write module:Class")
    return name


class Rerank(Section):
    enabled: bool = False
    """Whether to train the evaluator that requests with `slate_size` need."""
    shortlist: int = Field(default=50, ge=2, le=500)
    """How many of the best-ranked candidates the slates are drawn from."""
    proposals: int = Field(default=32, ge=1, le=1000)
    """How many slates the generator proposes."""


class Model(Section):
    method: Method = "sar_plus"
    """`sar` is the paper's objective, and `sar_plus` one that keeps the slate path alive."""
    backbone: Annotated[str, AfterValidator(_is_backbone)] = "wide_deep"
    """`fm`, `wide_deep`, `ncf`, `deepfm`, `dcn_v2`, `mmoe`, `ple`, or your `module:Class`."""
    slate_encoder: SlateEncoderName = "attention"
    """How the slate path pools a slate."""
    embedding_dim: PositiveInt = 16
    """The width of every embedding."""
    latent_dim: PositiveInt = 16
    """The width of the user and slate latents."""
    hidden: list[PositiveInt] = Field(default=[64, 32], min_length=1)
    """The widths of the backbone's layers."""

    similarity_weight: NonNegativeFloat = 1.0
    """The paper's λ: the weight of the distance between the two latents."""
    slate_prediction_weight: NonNegativeFloat = 1.0
    """In `sar_plus`, the weight of predicting the slate from the user, unless that is chance."""
    slate_path_weight: NonNegativeFloat = 0.5
    """In `sar_plus`, the weight of the task loss through the slate path, unless slates are rare."""
    distillation_weight: NonNegativeFloat = 0.5
    """In `pfd`, the weight of imitating the teacher."""
    listwise_weight: NonNegativeFloat = 1.0
    """The weight of picking a slate's positives among its items, if the first task is binary."""
    position_bias: bool = True
    """Whether training explains outcomes partly by position, with a term that serving drops."""

    learning_rate: PositiveFloat = 0.0015
    """AdamW's step size, for the dense layers."""
    weight_decay: NonNegativeFloat = 0.2
    """About the share by which those layers' weights decay in an epoch."""
    id_learning_rate: PositiveFloat = 0.3
    """Adagrad's step size, for the embeddings of user and item ids."""
    feature_learning_rate: PositiveFloat = 0.04
    """The same for all other embeddings, which many more rows share."""
    embedding_l2: NonNegativeFloat = 0.03
    """The weight of the squared length of each row's user and item id embeddings."""
    embedding_noise: NonNegativeFloat = 0.1
    """The standard deviation of the noise that training adds to those embeddings."""
    id_dropout: float = Field(default=0.05, ge=0, lt=1)
    """The least share of ids that training hides. It is more if more are new in validation."""
    averaging: NonNegativeFloat = 1.0
    """About how many epochs the weights are averaged over. 0 turns averaging off."""
    batch_size: PositiveInt = 1024
    """Training rows per step. Small logs get smaller batches, so that an epoch has 50 steps."""
    epochs: PositiveInt = 20
    """The most passes over the training rows."""
    patience: PositiveInt = 1
    """Training stops after this many epochs without a better validation score."""
    trains_through: Literal["train", "valid", "test"] = "test"
    """The last split that the shipped model learns from. Reports are of its twin, which never
    learns from `test`."""
    seed: NonNegativeInt = 0
    """Seeds the initial weights, the order of batches and the tuner."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the wide layers in training. `auto` is bfloat16 on processors that have it built in."""
    compile: bool | None = None
    """Whether to compile the training step on a CPU. Unset: if the log is long enough to gain."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where tuning and training run. Evaluation and serving always use the CPU."""
    threads: PositiveInt = 1
    """Of each trial or training process, up to its share of the cores. It affects rounding."""
    processes: PositiveInt = 1
    """How many processes `torchrun` trains with, data-parallel."""
    warm_start: bool = False
    """Whether to go on from the last model, with its settings, and grow its vocabularies."""
    rerank: Rerank = Rerank()


class Tune(Section):
    trials: NonNegativeInt | None = None
    """How many settings Optuna tries. 0 trains one network, with the values as written. Unset: 8
    on a small log, 2 or 4 past 100,000 training rows, and 0 from 5 million."""
    parallel: PositiveInt = 2
    """How many trials make a round. They run side by side, as far as there are cores."""
    rival_trials: NonNegativeInt = 0
    """How many settings Optuna tries for the report's LightGBM, on the first task."""
    rival_rows: PositiveInt = 3_000_000
    """The most impressions that the report's rivals read. Past that, they get a sample of users."""
