"""How figures are written, in pages and in messages."""

import math
from collections.abc import Callable
from datetime import datetime

MISSING = "–"


def _formatter(spec: str) -> Callable[[float | None], str]:
    return lambda value: MISSING if value is None or math.isnan(value) else format(value, spec)


count = _formatter(",.0f")
fixed = _formatter(",.4f")
share = _formatter(".1%")
gain = _formatter("+z.2%")


def number(value: float | None) -> str:
    """Four significant digits, for a value of any size."""
    return _formatter(",.4g" if abs(value or 0) < 1000 else ",.0f")(value)


def minute(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"
