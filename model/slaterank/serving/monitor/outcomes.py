"""How each release's predictions have fared, from the receipts that feedback echoes.

It keeps the last day of each task's matured slates, or a sample of them, and no user.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from slaterank.config.schema import Schema
from slaterank.metrics import auc
from slaterank.ranking.arms import Arm
from slaterank.ranking.receipts import Receipt
from slaterank.serving.monitor.summary import Outcome, Outcomes
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.reports import Report

DAY = 86_400
MOST_SLATES = 5_000


@dataclass
class _Slate:
    arrived: float
    is_shown: bool = False
    version: str = ""
    predicted: dict[str, dict[str, float]] = field(default_factory=dict)  # by item and task
    observed: dict[tuple[str, str], float] = field(default_factory=dict)


class OutcomeWatch:
    def __init__(self, log: FeedbackLog) -> None:
        self._log, self._after, self._every = log, 0, 1
        self._slates: dict[int, _Slate] = {}

    def judged(self, schema: Schema) -> Outcomes:
        waits = {name: schema.wait(name) for name in schema.tasks}
        self._catch_up(time.time() - DAY - max(waits.values()))
        now, shown = time.time(), [slate for slate in self._slates.values() if slate.is_shown]
        found = Outcomes()
        for task, wait in waits.items():
            found.tasks += _judge(
                schema, task, [s for s in shown if wait <= now - s.arrived < wait + DAY]
            )
        found.slates = self._every * len(shown)
        found.unreceipted = self._every * sum(not slate.version for slate in shown)
        return found

    def _catch_up(self, start: float) -> None:
        """When it holds too many slates, it goes on with every second of them."""
        self._after, last = max(self._after, round(start * 1e6)), self._log.last_number()
        self._slates = {key: slate for key, slate in self._slates.items() if slate.arrived > start}
        if len(self._slates) < MOST_SLATES / 10 and self._every > 1:
            self._slates, self._after, self._every = {}, round(start * 1e6), 1
        while self._after < last:
            page, self._after = self._log.sample(self._after, self._every)
            for number, key, report in page:
                if report.rows and report.posted:
                    _note(self._slates.setdefault(key, _Slate(number / 1e6)), report)
            while len(self._slates) > MOST_SLATES:
                self._every *= 2
                self._slates = {k: s for k, s in self._slates.items() if k % self._every == 0}


def _note(slate: _Slate, report: Report) -> None:
    slate.is_shown |= report.shows
    for row in report.rows:
        for task, value in row.outcomes.items():
            slate.observed[row.item_id, task] = max(
                value, slate.observed.get((row.item_id, task), value)
            )
    if receipt := Receipt.parse(report.receipt):
        ids = [row.item_id for row in report.rows if receipt.arm != Arm.BOTH]  # of no one release
        predicted = receipt.predicted.tolist()
        slate.version = receipt.version
        for item, place in zip(ids, receipt.places(ids), strict=True):
            if place is not None:
                slate.predicted[item] = dict(zip(receipt.tasks, predicted[place], strict=True))


def _judge(schema: Schema, task: str, slates: list[_Slate]) -> Iterator[Outcome]:
    pairs, steps = defaultdict(list), schema.conditions(task)
    for slate in slates:
        for item, predicted in slate.predicted.items():
            is_due = task in predicted and all(slate.observed.get((item, s)) == 1 for s in steps)
            if is_due and (observed := slate.observed.get((item, task))) is not None:
                pairs[slate.version].append((observed, predicted[task]))
    for version, own in pairs.items():
        labels, predictions = np.array(own).T
        order = auc(labels, predictions) if schema.tasks[task].kind == "binary" else math.nan
        ratio = float(predictions.sum() / labels.sum()) if labels.sum() else math.nan
        sizes = len(own), int(np.count_nonzero(labels))
        yield Outcome(version, task, *sizes, float(labels.mean()), _finite(ratio), _finite(order))


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
