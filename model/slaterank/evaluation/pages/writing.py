"""Self-contained HTML pages in one style. Every value is escaped, and none can load anything."""

from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from slaterank.evaluation.numbers import count, fixed, gain, minute, number, share


def write_page(template: str, path: Path, **values: object) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count=count, fixed=fixed, gain=gain, minute=minute, number=number, share=share
    )
    _write(path, environment.get_template(template).render(values).encode())


def write_json(path: Path, value: object) -> None:
    """NaN is written as null."""
    _write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
