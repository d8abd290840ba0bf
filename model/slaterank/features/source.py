"""What a `Ranker` needs of wherever features are kept."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import pyarrow as pa

Row = Mapping[str, Any]
"""Feature values by stored column name. A value that is absent or None is unknown."""


class FeaturesUnavailableError(Exception):
    """The store did not answer in time, or has lost what was asked for."""


class FeatureSource(Protocol):
    def user(self, user_id: str) -> Row | None:
        """The user's profile and history, or None for a user that the store does not hold."""

    def has_lost(self, user_id: str) -> bool:
        """For a user who was in training, and whom it does not hold: unless they were forgotten."""

    def changed_items(self) -> Iterator[pa.Table]:
        """Batches of the items, with profile and history, that changed since the last call.

        The first call gives the whole catalogue.
        """
