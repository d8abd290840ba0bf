"""An experiment's two arms: who gets which, and how an answer is drafted from both."""

import hashlib
import random
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum

import msgspec
import numpy as np

from slaterank.columns import ONE_VISIT, user_key
from slaterank.ranking.messages import RankedItem, Ranking, Request, text_of
from slaterank.ranking.receipts import Placer, Receipt


class Arm(IntEnum):
    CONTROL = 0
    TREATMENT = 1
    BOTH = 2


class Period(msgspec.Struct, frozen=True):
    start: float  # in seconds since 1970
    share: float  # of users who get the treatment, or both arms


class Experiment(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # random, so that each draws its arms afresh
    control: str | None  # the name of a release's folder; None for the order given
    treatment: str
    features: str  # the one of them whose features Redis holds for both
    task: str  # the one that decides
    interleaved: bool
    periods: list[Period]
    halted: str = ""  # why the guard has taken the treatment's traffic
    ended: float | None = None

    def assign(self, key: str, now: float) -> tuple[int, Arm] | None:
        """The period and the arm. Whoever is in the treatment stays there as its share grows."""
        begun = [period for period in self.periods if period.start <= now]
        if not begun or self.halted:
            return None
        digest = hashlib.blake2b(key.encode(), digest_size=8, key=self.id.encode()).digest()
        if int.from_bytes(digest) / 2**64 >= begun[-1].share:
            return len(begun) - 1, Arm.CONTROL
        return len(begun) - 1, Arm.BOTH if self.interleaved else Arm.TREATMENT

    def covers(self, request: Request) -> bool:
        """The catalogue has no given order, and a draft would undo a re-ranked slate."""
        has_order = bool(self.control) or request.item_ids is not None
        return has_order and not (self.interleaved and request.slate_size)

    def stamped(self, ranking: Ranking, period: int, arm: Arm) -> Ranking:
        receipt = _receipt(ranking)
        receipt.experiment, receipt.period, receipt.arm = self.id, period, int(arm)
        ranking.receipt = str(receipt)
        return ranking


def unit_of(request: Request, request_id: str) -> str:
    key = user_key(text_of(request.user_id), text_of(request.session_id))
    return request_id if key == ONE_VISIT else key


def team_draft[Item](
    control: Sequence[Item], treatment: Sequence[Item], toss: Callable[[], float]
) -> Iterator[tuple[Item, Placer]]:
    """In each round a coin says who picks first. What both would pick is credited to neither."""
    taken: set[Item] = set()
    teams = {Placer.CONTROL: control[::-1], Placer.TREATMENT: treatment[::-1]}
    waiting = {team: list(items) for team, items in teams.items()}
    while True:
        for items in waiting.values():
            while items and items[-1] in taken:
                items.pop()
        if not all(waiting.values()):
            break
        picks = [(items[-1], team) for team, items in waiting.items()]
        taken.update(item for item, _ in picks)
        if picks[0][0] == picks[1][0]:
            yield picks[0][0], Placer.RANKER
        else:
            yield from picks if toss() < 0.5 else picks[::-1]
    yield from ((item, Placer.RANKER) for item in (*control, *treatment) if item not in taken)


def interleave(control: Ranking, treatment: Ranking) -> Ranking:
    """Pinned items keep their places. Each item has the score of the arm that placed it."""
    receipt, placed = _receipt(control), list[tuple[RankedItem, int]]()
    pinned = {
        n: control.items[n] for n, placer in enumerate(receipt.placers) if placer == Placer.PIN
    }
    fixed = {item.item_id for item in pinned.values()}
    ours, theirs = (
        {i.item_id: i for i in r.items if i.item_id not in fixed} for r in (control, treatment)
    )
    for item, team in team_draft(list(ours), list(theirs), random.random):
        placed.append(
            (theirs[item] if team == Placer.TREATMENT or item not in ours else ours[item], team)
        )
    for place, pin in pinned.items():
        placed.insert(place, (pin, Placer.PIN))
    del placed[len(control.items) :]
    items, version = (
        [item for item, _ in placed],
        f"{control.model_version}+{treatment.model_version}",
    )
    ids, none = [item.item_id for item in items], np.zeros((len(items), 0), np.float32)
    drafted = Receipt.of(receipt.version, [], ids, none, bytes(team for _, team in placed))
    unmet = [*dict.fromkeys([*control.unmet, *treatment.unmet])]
    degraded = control.degraded or treatment.degraded
    return Ranking(control.request_id, version, degraded, items, str(drafted), unmet)


def _receipt(ranking: Ranking) -> Receipt:
    receipt = Receipt.parse(ranking.receipt)
    assert receipt
    return receipt
