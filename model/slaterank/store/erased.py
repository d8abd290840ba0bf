"""Who has been forgotten, without their ids."""

import hashlib
from typing import NamedTuple


class Erasures(NamedTuple):
    secret: str
    numbers: dict[str, int]  # by the keyed hash of a user's id

    def of(self, user: str) -> int:
        """When a user was last forgotten, or 0."""
        return self.numbers.get(keyed_hash(self.secret, user), 0) if self.numbers else 0


def keyed_hash(secret: str, user: str) -> str:
    return hashlib.sha256(f"{secret}{user}".encode()).hexdigest()
