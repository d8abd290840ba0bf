"""Lengths of time, as `params.yaml` writes them."""

import re
from typing import Annotated

from pydantic import AfterValidator

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def seconds(duration: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", duration)) or not float(
        found[1]
    ):
        raise ValueError("write a length of time with its unit, such as 30m, 12h or 3d")
    return float(found[1]) * _UNITS[found[2]]


Duration = Annotated[str, AfterValidator(lambda text: seconds(text) and text)]
