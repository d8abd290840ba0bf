"""What the monitor has found, as Redis holds it for `status` and for the page."""

from collections.abc import Iterator

import msgspec

from slaterank.store.redis.keyspace import Keyspace

FRESH_SECONDS = 60
LEAST_RISE = 0.05
FEWEST_CASES, MISCALIBRATED = 100, 1.5


class Share(msgspec.Struct):
    now: float
    usual: float

    @property
    def has_leapt(self) -> bool:
        """Half way to all. The mix of traffic moves a share less, in the course of a day."""
        return self.now - self.usual > max(LEAST_RISE, (1 - self.usual) / 2)


class Input(msgspec.Struct):
    side: str
    name: str
    column: str
    is_number: bool
    is_judged: bool  # on enough requests
    drift: float  # the stability index
    missing: Share
    unknown: Share

    @property
    def alarm(self) -> str | None:
        odd = "far outside training's range" if self.is_number else "unknown to the model"
        for share, what in (self.missing, "missing"), (self.unknown, odd):
            if self.is_judged and share.has_leapt:
                return (
                    f"`{self.side}.{self.name}` is {what} in {share.now:.0%} of cases, "
                    f"against {share.usual:.0%} in training."
                )
        return None


class Outcome(msgspec.Struct):
    """One task, on the impressions of one release."""

    version: str
    task: str
    rows: int
    cases: int  # those with an outcome that is not 0
    rate: float
    calibration: float | None  # the predicted total over the observed one
    auc: float | None

    @property
    def alarm(self) -> str | None:
        ratio = self.calibration
        if self.cases < FEWEST_CASES or not ratio or 1 / MISCALIBRATED < ratio < MISCALIBRATED:
            return None
        return f"Version {self.version} predicts {ratio:.2f} times the `{self.task}` that it gets."


class Outcomes(msgspec.Struct):
    tasks: list[Outcome] = []
    slates: int = 0
    unreceipted: int = 0  # of those slates


class Summary(msgspec.Struct):
    version: str
    inputs: list[Input]
    outcomes: Outcomes

    @classmethod
    def read(cls, redis: Keyspace, version: str) -> Summary:
        inputs, outcomes = (redis.client.get(_key(redis, part)) for part in (version, "outcomes"))
        return cls(
            version,
            msgspec.json.decode(inputs or "[]", type=list[Input]),
            msgspec.json.decode(outcomes or "{}", type=Outcomes),
        )

    @property
    def alarms(self) -> Iterator[str]:
        own = [task for task in self.outcomes.tasks if task.version == self.version]
        return filter(None, [*(each.alarm for each in self.inputs), *(task.alarm for task in own)])


def leave(redis: Keyspace, part: str, found: list[Input] | Outcomes) -> None:
    """`part` is a version, or `outcomes`."""
    redis.client.set(_key(redis, part), msgspec.json.encode(found), FRESH_SECONDS)


def _key(redis: Keyspace, part: str) -> str:
    return f"{redis.project}:monitor:{part}"
