"""What a saved model says of itself. This module needs no torch."""

from typing import Any

import msgspec

FORMAT = 2
MANIFEST = "model.json"
TWIN = "twin-"  # starts the names of its graphs
MODEL_FOLDER = "model"  # within an archive


class Manifest(msgspec.Struct):
    format: int
    version: str  # a digest of the contents
    schema: dict[str, Any]
    rerank: dict[str, Any] | None
    twin: bool = False  # whether it has one; if not, it has not seen the test rows itself
    seen: dict[str, float] = {}  # by task: the time of the twin's last row, if split by time
