"""Self-contained HTML pages in one style. Every value is escaped, and none can load anything."""

import math
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

MISSING = "–"


def write_page(template: str, path: Path, **values: object) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, fixed=fixed, gain=gain, minute=minute, number=number)
    _write(path, environment.get_template(template).render(values).encode())


def write_json(path: Path, value: object) -> None:
    """NaN is written as null."""
    _write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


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
