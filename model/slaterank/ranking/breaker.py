"""A circuit breaker, so that an outage does not cost every request the timeout."""

import time
from collections.abc import Callable

from slaterank.features.source import FeaturesUnavailableError, Row

FAILURES_TO_OPEN = 3
PAUSE_SECONDS = 1.0


class Breaker:
    """Reads users. After a few failures in a row, it tries the store only once per pause."""

    def __init__(
        self, read: Callable[[str], Row | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._read = read
        self._clock = clock
        self._failures = 0
        self._retry_at = 0.0

    def __call__(self, user_id: str) -> Row | None:
        if self._failures >= FAILURES_TO_OPEN and self._clock() < self._retry_at:
            raise FeaturesUnavailableError
        try:
            row = self._read(user_id)
        except FeaturesUnavailableError:
            self._failures += 1
            self._retry_at = self._clock() + PAUSE_SECONDS
            raise
        self._failures = 0
        return row
