"""Taking the traffic from a treatment that clearly harms a task, or fails requests."""

import time
from collections.abc import Iterator

from slaterank.folder import Project
from slaterank.ranking.arms import Experiment
from slaterank.serving.experiments.readout import read_out, read_service
from slaterank.serving.releases import Releases
from slaterank.serving.state import State
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.snapshot import Snapshot

FEWEST_ERRORS, MOST_ERRORS = 20, 0.01
RESTS = 10  # times as long as it took to read the outcomes


class Guard:
    def __init__(self, project: Project, redis: Keyspace) -> None:
        self._project, self._releases, self._redis = project, Releases(project), redis
        self._due = 0.0

    def look(self) -> None:
        experiment = self._releases.read().running
        if experiment and not experiment.halted and (why := next(self._faults(experiment), None)):
            with State(self._project).rolling_out():
                if (record := self._releases.read()).running and record.running.id == experiment.id:
                    halted = f"The guard has taken the treatment's traffic: {why}."
                    self._releases.write(record.with_experiment(halted=halted))

    def _faults(self, experiment: Experiment) -> Iterator[str]:
        for arm in read_service(self._redis, experiment):
            if arm.errors >= max(FEWEST_ERRORS, MOST_ERRORS * arm.requests):
                yield f"it failed {arm.errors:,} of {arm.requests:,} requests"
        if (start := time.monotonic()) >= self._due:
            snapshot = Snapshot(self._releases.folder / experiment.features)
            stage = read_out(self._project, snapshot, experiment).stages[-1]
            self._due = start + RESTS * (time.monotonic() - start)
            for result in (result for result in stage.results if result.is_harmed):
                yield f"`{result.task}` changed by {result.effect.interval}"
