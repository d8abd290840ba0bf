"""The `model` and `tune` sections."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from slaterank.config.section import Section

Method = Literal["baseline", "pfd", "sar", "sar_plus"]


class Rerank(Section):
    enabled: bool = False
    """Whether to train the evaluator that requests with `slate_size` need."""
    shortlist: int = Field(default=50, ge=2, le=500)
    """How many of the best-ranked candidates the slates are drawn from."""
    proposals: int = Field(default=32, ge=1, le=1000)
    """How many slates the generator proposes."""


class Model(Section):
    method: Method = "sar_plus"
    """`baseline`, `pfd`, `sar` (as published) or `sar_plus`."""
    backbone: str = "deepfm"
    """`fm`, `wide_deep`, `ncf`, `deepfm`, `dcn_v2`, `mmoe` or `ple`."""
    slate_encoder: str = "attention"
    """`sum`, `lstm`, `attention` or `transformer`."""
    embedding_dim: PositiveInt = 16
    """The width of every embedding."""
    latent_dim: PositiveInt = 16
    """The width of the user and slate latents."""
    hidden: list[PositiveInt] = Field(default=[128, 64], min_length=1)
    """The widths of the backbone's layers."""
    similarity_weight: NonNegativeFloat = 1.0
    """The paper's λ."""
    learning_rate: PositiveFloat = 0.003
    """Adam's step size, for the dense layers."""
    epochs: PositiveInt = 20
    """The most passes over the training rows."""
    seed: NonNegativeInt = 0
    """Seeds the initial weights, the order of batches and the tuner."""
    rerank: Rerank = Rerank()


class Tune(Section):
    trials: NonNegativeInt = 8
    """How many settings Optuna tries. 0 trains with the values as written."""
