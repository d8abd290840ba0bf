"""What training hands over to be reported."""

import msgspec

Settings = dict[str, float | int | bool | str]


class Epoch(msgspec.Struct):
    """A point of the learning curve."""

    epoch: int  # from 1
    train_loss: float
    valid_loss: float
    valid_score: float  # of the first task: AUC if it is binary, else minus its MAE
    seconds: float


class Trial(msgspec.Struct):
    """One setting that the tuner tried."""

    number: int
    state: str  # "complete", "pruned" or "fail"
    valid_score: float | None
    settings: Settings
    seconds: float
