"""Names that change when contents do."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def digest(text: bytes, files: Iterable[Path]) -> str:
    total = hashlib.sha256(text)
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:12]
