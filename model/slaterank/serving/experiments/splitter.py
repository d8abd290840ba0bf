"""In a worker: each request goes to its arm, and each arm's service is counted."""

import logging
import math
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from slaterank.features.messages import RequestError
from slaterank.ranking.arms import Arm, Experiment, interleave, unit_of
from slaterank.ranking.messages import Ranking, Request
from slaterank.ranking.ranker import Ranker
from slaterank.serving.releases import Release, Releases, version_of
from slaterank.store.redis.keyspace import Keyspace

LATENCY_BOUNDS = [0.0002 * 1.15**step for step in range(64)]
KEPT_SECONDS = 90 * 86_400


class Splitter:
    """A request that the treatment fails is answered by the control, and counted against it."""

    def __init__(
        self, own: Ranker, releases: Releases | None, load: Callable[[Path], Ranker]
    ) -> None:
        self._releases, self._load, self._loading = releases, load, threading.Lock()
        self.own, self._others = own, dict[str, Ranker]()
        self._seen: tuple[object, Experiment | None] = None, None
        self._counts: Counter[tuple[str, str]] = Counter()

    def rankers(self) -> list[Ranker]:
        """Those that the record calls for, loaded if need be."""
        experiment = self._experiment()
        names = [experiment.treatment, *filter(None, [experiment.control])] if experiment else []
        self._others = {n: ranker for n, ranker in self._others.items() if n in names}
        return [*{self.own: None, **dict.fromkeys(map(self._ranker, names))}]

    def answer(self, request: Request, request_id: str) -> Ranking:
        experiment, start = self._experiment(), time.perf_counter()
        if not (experiment and experiment.covers(request)):
            return self.own.answer(request, request_id)

        def control() -> Ranking:
            ranker = self._ranker(experiment.control or experiment.treatment)
            return ranker.answer(request, request_id, as_given=not experiment.control)

        if not (assigned := experiment.assign(unit_of(request, request_id), time.time())):
            return control()
        (period, arm), treated = assigned, None
        if arm != Arm.CONTROL:
            treated = self._treated(experiment, request, request_id)
        if treated and arm == Arm.BOTH:
            treated = interleave(control(), treated)
        ranking, latency = (
            treated or control(),
            bisect_left(LATENCY_BOUNDS, time.perf_counter() - start),
        )
        failed = [f"{arm.name}:errors"] * (arm != Arm.CONTROL and not treated)
        self._counts.update((experiment.id, name) for name in [f"{arm.name}:{latency}", *failed])
        return experiment.stamped(ranking, period, arm)

    def flush(self, redis: Keyspace) -> None:
        counts, self._counts = self._counts, Counter()
        pipeline = redis.client.pipeline(transaction=False)
        for (experiment, name), count in list(counts.items()):
            key = counts_key(redis, experiment)
            pipeline.hincrby(key, name, count).expire(key, KEPT_SECONDS)
        pipeline.execute()

    def _treated(self, experiment: Experiment, request: Request, request_id: str) -> Ranking | None:
        try:
            ranking = self._ranker(experiment.treatment).answer(request, request_id)
        except Exception as error:
            if not isinstance(error, RequestError):
                logging.exception("The treatment failed a request.")
            return None
        return ranking if all(math.isfinite(item.score) for item in ranking.items) else None

    def _experiment(self) -> Experiment | None:
        """The record is looked at for each request, so that all workers change at once."""
        if self._releases and (stamp := self._releases.stamp) != self._seen[0]:
            self._seen = stamp, self._releases.read().running
        return self._seen[1]

    def _ranker(self, name: str) -> Ranker:
        if version_of(name) == self.own.model.version:
            return self.own
        if not (ranker := self._others.get(name)):
            with self._loading:
                assert self._releases
                ranker = self._others.get(name) or self._load(
                    Release(self._releases.folder / name).archive
                )
                self._others[name] = ranker
        return ranker


def counts_key(redis: Keyspace, experiment: str) -> str:
    return f"{redis.project}:experiment:{experiment}"
