"""What new reports change, by the rule of `ingest.merging.history`, one impression at a time."""

import math
from collections.abc import Iterator

from slaterank.config.limits import MAX_OUTCOME
from slaterank.features.appending import Change
from slaterank.features.history import State, context_hash
from slaterank.ingest.merging import UNPLACED
from slaterank.store.feedback.reports import News
from slaterank.store.snapshot import Snapshot


class Changes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._logged, self._rules = snapshot.logged, snapshot.rules
        self._tasks = [
            (task, binary, *snapshot.description.ranges.get(task, (-MAX_OUTCOME, MAX_OUTCOME)))
            for task, binary in zip(self._rules.tasks, self._rules.binary, strict=True)
        ]
        self.set_aside = 0  # outcomes that could not be true

    def __call__(self, news: News) -> Iterator[Change]:
        fresh = (report for number, report in news.reports if number in news.numbers)
        named = {(r.user_id, r.slate_id, row.item_id) for r in fresh for row in r.rows}
        states = self._logged.find(list(named))
        for number, report in news.reports:
            user, slate, is_new = report.user_id, report.slate_id, number in news.numbers
            known, shown = report.known(number), number if report.time is None else report.time
            context = tuple(context_hash(report.context.get(name)) for name in self._rules.context)
            for row in report.rows:
                if (key := (user, slate, row.item_id)) not in named:
                    continue
                outcomes, liked = self._credible(row.outcomes, is_new)
                place = UNPLACED if row.position is None else min(max(row.position, 0), UNPLACED)
                what = place, context, outcomes, row.weight or 1.0, report.shows
                new = State(row.item_id, known, shown, known * liked, *what)
                if old := states.get(key):
                    new = _merged(old, new)
                states[key] = new
                if is_new and new != old:
                    yield Change(user, slate, number, known, report.posted, old, new)

    def _credible(self, sent: dict[str, float], is_new: bool) -> tuple[tuple[float, ...], bool]:
        """With whether a binary one is positive."""
        outcomes, liked = [], False
        for task, binary, least, most in self._tasks:
            if (value := sent.get(task)) is None:
                value = math.nan
            elif not (value in (0, 1) if binary else least <= value <= most):
                value, self.set_aside = math.nan, self.set_aside + is_new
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
    liked = min(filter(None, (old.liked, sent.liked)), default=0)
    return first._replace(outcomes=outcomes, liked=liked)
