"""The features that every model has without asking: ids, the moment, counts and rates."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from slaterank.columns import SHOWN_AT, VISITOR
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Codes, Floats, Kind, TrainingRows, Values
from slaterank.features.kinds.number import Number
from slaterank.features.layout import DAY, Span

PRIOR_COUNT = 5  # how many outcomes' worth of the overall rate go into each rate


class Id(Category, kw_only=True):
    """Ids stay as given, but all visitors share one embedding."""

    inherited: int = 0  # so many at the vocabulary's end are there only for an earlier model

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        counts = rows.counts(f'"{column}"')
        vocabulary = cls.learn(rows, counts, earlier)
        logged = cls.learn(rows, counts, None) if earlier else vocabulary
        return cls(column=column, vocabulary=vocabulary, inherited=len(vocabulary) - len(logged))

    def was_logged(self, value: str) -> bool:
        return 0 < self.known.get(value, 0) - self.unknown < self.rows - self.inherited

    @staticmethod
    def spelling(value: str) -> str:
        return VISITOR if value.startswith(VISITOR) else value

    @cached_property
    def known(self) -> dict[str | None, int]:
        return {value: row for row, value in enumerate([None, *self.vocabulary], self.unknown)}


class Moment(Kind, kw_only=True):
    """When the slate was shown. Its codes are the hour and the weekday in UTC, if training had
    them, and its instant is what ages are measured from."""

    origin: float
    hours: list[int]
    weekdays: list[int]

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        seconds = rows.sample(SHOWN_AT)
        hours, weekdays = (np.unique(each).tolist() for each in _calendar(seconds))
        weekly = np.ptp(seconds) > 14 * DAY  # else a weekday is only the name of one day
        return cls(column=column, origin=rows.origin, hours=hours, weekdays=weekdays * int(weekly))

    @property
    def rows(self) -> int:
        return 1 + 24 + 7

    @property
    def codes(self) -> int:
        return 2

    @property
    def span(self) -> Span:
        return Span("now", 1)

    @cached_property
    def _rows(self) -> list[Codes]:
        def rows(seen: Iterable[int], first: int, count: int) -> Codes:
            codes = [first + n if n in seen else self.unknown for n in range(count)]
            return np.array(codes, np.int32)

        return [rows(self.hours, self.unknown + 1, 24), rows(self.weekdays, self.unknown + 25, 7)]

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        seconds = np.asarray(values, np.float64)
        for slot, (rows, places) in enumerate(zip(self._rows, _calendar(seconds), strict=True)):
            codes[:, slot] = rows[places]
        floats[:, 0] = (seconds - self.origin) / DAY

    def rows_in(self, earlier: Kind) -> list[int]:
        return list(range(earlier.unknown, earlier.unknown + earlier.rows))


class Rate(Number, kw_only=True):
    """A mean that is first shrunk towards `prior`: 1 of 1 is not 1,000 of 1,000."""

    count: str
    prior: float

    def values(self, read: Callable[[str], Values]) -> Values:
        return shrunk(read(self.column), read(self.count), self.prior)


def shrunk(rates: Values, counts: Values, prior: float) -> Values:
    rate, count = np.asarray(rates, np.float64), np.asarray(counts, np.float64)
    return (rate * count + prior * PRIOR_COUNT) / (count + PRIOR_COUNT)


def _calendar(seconds: Any) -> tuple[Any, Any]:
    hours = (seconds // 3600).astype(np.int64)
    return hours % 24, hours // 24 % 7
