import pytest

from slaterank.features.source import FeaturesUnavailableError
from slaterank.ranking.breaker import FAILURES_TO_OPEN, PAUSE_SECONDS, Breaker


class Store:
    up, reads, now = False, 0, 0.0

    def read(self, user_id):
        self.reads += 1
        if not self.up:
            raise FeaturesUnavailableError
        return {"user_id": user_id}


def test_an_outage_costs_one_try_per_pause_and_ends_unaided():
    store = Store()
    breaker = Breaker(store.read, lambda: store.now)

    def fail(times):
        for _ in range(times):
            with pytest.raises(FeaturesUnavailableError):
                breaker("u")

    fail(100)
    assert store.reads == FAILURES_TO_OPEN
    store.now += PAUSE_SECONDS
    fail(100)
    assert store.reads == FAILURES_TO_OPEN + 1

    store.up, store.now = True, store.now + PAUSE_SECONDS
    assert breaker("u") == {"user_id": "u"}
    store.up = False
    fail(1)
    store.up = True
    assert breaker("u") == {"user_id": "u"}
