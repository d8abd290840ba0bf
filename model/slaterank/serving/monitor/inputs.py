"""What requests bring of each feature, against what training saw. Only counts leave a worker."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from slaterank.columns import EVENTS
from slaterank.features.kinds.kind import Values
from slaterank.features.usual import MISSING, UNKNOWN
from slaterank.ranking.catalogue import Rows
from slaterank.ranking.scorer import Asker, Candidates, Scorer
from slaterank.serving.monitor.summary import Input, Share
from slaterank.store.redis.keyspace import Keyspace

WINDOW, FEWEST = 500, 200  # requests: the latest that count, and the fewest that can raise an alarm
SAMPLED = 100  # requests, of those between two flushes
KEPT_SECONDS = 86_400
SMOOTHING = 0.001

Noted = tuple[dict[str, Any], Mapping[str, Values], Rows]


class Tally(msgspec.Struct, array_like=True):
    requests: int
    counts: list[list[int]]  # for each feature, by bin


class InputWatch:
    """Training saw only what was shown, so only an answer's first items count."""

    def __init__(self, scorer: Scorer, redis: Keyspace) -> None:
        self._encoder, self._attributes = scorer.model.encoder, scorer.catalogue.attributes
        self._redis, self._key = redis, f"{redis.project}:inputs:{scorer.model.version}"
        self._usual = [
            u
            for u in self._encoder.usual
            if u.side != "item" or u.column in self._attributes.values
        ]
        self._of_user, self._of_context = (
            [u.column for u in self._usual if u.side == side] for side in ("user", "context")
        )
        self._noted: deque[Noted] = deque()

    def note(self, asker: Asker, candidates: Candidates, order: list[int]) -> None:
        if len(self._noted) < SAMPLED:
            names = self._of_context + self._of_user * bool(asker.row.get(EVENTS))
            top = candidates.take(order[: self._encoder.slate_items])
            self._noted.append(({n: asker.row.get(n) for n in names}, top.features, top.rows))

    def flush(self) -> None:
        """Add to the latest tallies of all workers, of all replicas."""
        if noted := [self._noted.popleft() for _ in range(len(self._noted))]:
            tally = msgspec.msgpack.encode(Tally(len(noted), list(self._counts(noted))))
            pipeline = self._redis.client.pipeline(transaction=False).lpush(self._key, tally)
            pipeline.ltrim(self._key, 0, WINDOW).expire(self._key, KEPT_SECONDS).execute()

    def judged(self) -> list[Input]:
        tallies, requests = [], 0
        for packed in self._redis.client.lrange(self._key, 0, WINDOW):
            if requests < WINDOW:
                tallies.append(tally := msgspec.msgpack.decode(packed, type=Tally))
                requests += tally.requests
        found = []
        for usual, *counts in zip(self._usual, *(t.counts for t in tallies), strict=True):
            if total := np.sum(counts):
                now, then = np.sum(counts, 0) / total, np.array(usual.shares)
                drift = (now - then) @ np.log((now + SMOOTHING) / (then + SMOOTHING))
                missing, unknown = (
                    Share(float(now[n]), float(then[n])) for n in (MISSING, UNKNOWN)
                )
                is_judged = bool(requests >= FEWEST <= total)
                about = usual.side, usual.name, usual.column, bool(usual.edges), is_judged
                found.append(Input(*about, float(drift), missing, unknown))
        return found

    def _counts(self, noted: list[Noted]) -> Iterator[list[int]]:
        rows = np.concatenate([own for *_, own in noted])
        for usual in self._usual:
            name, values = usual.column, list[Any]()
            if usual.side == "item":
                values = self._attributes.values[name].take(rows[rows > 0]).tolist()
            for asked, sent, own in noted:
                if usual.side == "candidate":
                    values.extend(sent.get(name, [None] * len(own)))
                elif name in asked:
                    values.append(asked[name])
            yield usual.count(self._encoder.field(name), values).tolist()
