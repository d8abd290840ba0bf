"""What rivals, a look into the slate path, and a study hand over to be reported."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.evaluation.intervals import Interval
from slaterank.training.records import Settings

TREES, LOGGED = "LightGBM", "the logged order"


class Rivals(msgspec.Struct):
    share: float  # of the log's rows, which they had
    features: int  # how many the trees had
    trials: int  # of the trees, on the first task


@dataclass(frozen=True)
class Sensitivity:
    """The first task on test slates of two or more, scored through the slate path."""

    served_score: float  # the inference path, for comparison
    own_slate_score: float
    other_slate_score: float
    mean_change: float  # the mean absolute change of a prediction when handed another slate
    lead: Interval  # of the own slate's score over the other's


@dataclass(frozen=True)
class SlateDiagnosis:
    """A look into a SAR network. Row `n` of both latents belongs to the same impression."""

    user_latents: NDArray[np.float32]  # [rows, latent_dim]
    slate_latents: NDArray[np.float32]  # [rows, latent_dim]
    sensitivity: Sensitivity


class Arm(msgspec.Struct):
    """One variant in a study: tuned once, then trained and tested with each seed."""

    method: str
    backbone: str
    slate_encoder: str
    shuffled: bool  # the control: trained on the slates of other rows
    swept_weight: float | None  # λ, when the arm is a point of the sweep
    settings: Settings  # what the tuner chose
    test: dict[str, list[float]]  # by task, a value per seed: AUC if it is binary, else MAE
    seconds: list[float]  # training time, per seed
    epochs: list[int]
