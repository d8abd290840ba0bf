"""What new reports change, by the rule of `ingest.merging.history`, one impression at a time."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from slaterank.config.limits import MAX_OUTCOME
from slaterank.features.history import Change, State, context_hash
from slaterank.ingest.merging import UNPLACED
from slaterank.store.feedback.log import Numbered
from slaterank.store.snapshot import Snapshot


class Found(NamedTuple):
    user: str
    number: int
    change: Change


class Changes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._rules = snapshot, snapshot.rules
        ranges = snapshot.description.ranges
        self._ranges = {
            task: ranges.get(task, (-MAX_OUTCOME, MAX_OUTCOME)) for task in self._rules.tasks
        }
        self.set_aside = 0  # outcomes that could not be true

    def __call__(
        self, reports: list[Numbered], is_new: Callable[[str, int], bool]
    ) -> Iterator[Found]:
        """`reports` are all those of their slates since the snapshot, in order."""
        keys = [(r.user_id, r.slate_id, row.item_id) for _, r in reports for row in r.rows]
        states = self._snapshot.logged.find(keys)
        for number, report in reports:
            known, shown = report.known(number), number if report.time is None else report.time
            context = tuple(context_hash(report.context.get(name)) for name in self._rules.context)
            counts = is_new(report.user_id, number)
            for row in report.rows:
                outcomes, liked = self._credible(row.outcomes, counts)
                place = UNPLACED if row.position is None else min(max(row.position, 0), UNPLACED)
                new = State(
                    row.item_id,
                    known,
                    shown,
                    known * liked,
                    place,
                    context,
                    outcomes,
                    row.weight or 1.0,
                    report.shows,
                )
                key = report.user_id, report.slate_id, row.item_id
                if old := states.get(key):
                    new = _merged(old, new)
                states[key] = new
                if counts and new != old:
                    yield Found(report.user_id, number, Change(known, old, new))

    def _credible(self, sent: dict[str, float], counts: bool) -> tuple[tuple[float, ...], bool]:
        """With whether a binary one is positive."""
        outcomes, liked = [], False
        for (task, (least, most)), binary in zip(
            self._ranges.items(), self._rules.binary, strict=True
        ):
            if (value := sent.get(task)) is None:
                value = math.nan
            elif not (value in (0, 1) if binary else least <= value <= most):
                value, self.set_aside = math.nan, self.set_aside + counts
            outcomes.append(value)
            liked |= binary and value == 1
        return tuple(outcomes), liked


def _merged(old: State, sent: State) -> State:
    def rank(state: State) -> tuple[int, ...]:
        return state.since, not state.listed, state.position, state.shown

    first = min(old, sent, key=rank)._replace(listed=old.listed or sent.listed, hidden=old.hidden)
    if old.hidden:
        return first._replace(outcomes=old.outcomes, liked=0)
    pairs = zip(old.outcomes, sent.outcomes, strict=True)
    outcomes = tuple(new if math.isnan(held) or new > held else held for held, new in pairs)
    return first._replace(
        outcomes=outcomes, liked=min(filter(None, (old.liked, sent.liked)), default=0)
    )
