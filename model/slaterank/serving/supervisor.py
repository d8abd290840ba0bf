"""What `slaterank serve` does once it is ready: mend what breaks, or else exit."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from filelock import Timeout

from slaterank.errors import SlaterankError
from slaterank.serving.processes import Child
from slaterank.serving.redis_server import RedisServer
from slaterank.serving.rollout import Rollout
from slaterank.serving.state import State, write_private
from slaterank.serving.torchserve.client import FEEDBACK, RANKING
from slaterank.serving.torchserve.launch import Scratch

LOOK_SECONDS = 0.5


@dataclass
class Supervisor:
    rollout: Rollout
    children: dict[str, Child]  # those that it cannot do without, by name
    own_redis: RedisServer | None
    scratch: Scratch
    patience_s: float  # for workers to come back
    _well_at: dict[str, float] = field(default_factory=dict)
    _trouble: str = ""
    _version: str = ""

    def watch(self) -> Iterator[str]:
        """Tell of each repair. The feedback worker refills a Redis that was started again."""
        while not (dead := [name for name, child in self.children.items() if not child.alive]):
            self.scratch.mend()
            if self.own_redis and self.own_redis.revive():
                yield "Redis had stopped, and was started again."
            if self._stays_down(RANKING):
                raise SlaterankError(f"Workers do not come back; see the logs in {self._logs}.")
            try:
                yield from self._mend()
                self._trouble = ""
            except SlaterankError as error:
                if str(error) != self._trouble:
                    self._trouble = str(error)
                    yield self._trouble
            time.sleep(LOOK_SECONDS)
        raise SlaterankError(f"{dead[0]} has stopped; see the logs in {self._logs}.")

    def _mend(self) -> Iterator[str]:
        if self._stays_down(FEEDBACK):
            del self._well_at[FEEDBACK]
            self.rollout.traffic.start_feedback(anew=True)
            yield f"The feedback worker was down, and is started anew; see {self._logs}."
        if not self.rollout.is_settled():
            with suppress(Timeout), State(self.rollout.project).rolling_out().acquire(timeout=0):
                if not self.rollout.is_settled():
                    self.rollout.settle()
                    yield f"Version {self._note_version()} is live, as a deploy or rollback asked."
        else:
            self._note_version()

    def _note_version(self) -> str:
        """For a `deploy` on another replica, which waits for this one."""
        if (version := self.rollout.traffic.version or "") != self._version:
            write_private(State(self.rollout.project).version_file, version)
            self._version = version
        return self._version

    def _stays_down(self, model: str) -> bool:
        now = time.monotonic()
        with suppress(SlaterankError):
            live = self.rollout.traffic.torchserve.live(model)
            if live and live.ready_workers >= max(live.min_workers, 1):
                self._well_at[model] = now
        return time.monotonic() - self._well_at.setdefault(model, now) > self.patience_s

    @property
    def _logs(self) -> str:
        return str(State(self.rollout.project).service)
