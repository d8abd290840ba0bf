"""What a saved model says of itself. This module needs no torch."""

from typing import Any

import msgspec

FORMAT = 2
MANIFEST = "model.json"
MODEL_FOLDER = "model"  # within an archive


class Manifest(msgspec.Struct):
    format: int
    version: str  # a digest of the contents
    schema: dict[str, Any]
    rerank: dict[str, Any] | None
