"""What training hands over to be reported."""

import msgspec

CURVE = "curve.json"

Settings = dict[str, float | int | bool | str]


class Epoch(msgspec.Struct):
    """A point of the learning curve."""

    epoch: int  # from 1
    train_loss: float
    valid_loss: float
    valid_score: float  # the first task's `selection_score`
    seconds: float


class Trial(msgspec.Struct):
    """One setting that the tuner tried."""

    number: int
    state: str  # "complete", "pruned" or "fail"
    valid_score: float | None
    settings: Settings
    seconds: float
    epochs: int
