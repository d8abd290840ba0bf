"""`category`: one of many values, each with an embedding."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Self

import msgspec

from slaterank.config.limits import MAX_CELL_CHARACTERS
from slaterank.features.kinds.kind import Codes, Floats, Kind, TrainingRows, Values
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading, read_category

Scalar = Annotated[str, msgspec.Meta(max_length=MAX_CELL_CHARACTERS)] | bool | int | float | None

_WHOLE = re.compile(r"(-?\d+)\.0+")


class Category(Kind, kw_only=True):
    """Every value from logs, feedback, Redis or a request ends here, so its spellings meet here."""

    stored = "VARCHAR"
    groups = True
    vocabulary: list[str]

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        return read_category(source, name)

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        return [
            value or None if type(value) is str or value is None else _as_json(value)
            for value in msgspec.convert(sent, list[Scalar])
        ]

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        return cls(column=column, vocabulary=cls.learn(rows, rows.counts(f'"{column}"'), earlier))

    @classmethod
    def learn(cls, rows: TrainingRows, counts: Counter[str], earlier: Self | None) -> list[str]:
        spelt: Counter[str] = Counter()
        for value, count in counts.items():
            spelt[cls.spelling(value)] += count
        del spelt[""]
        return rows.vocabulary(spelt, earlier.vocabulary if earlier else [])

    @staticmethod
    def spelling(value: str) -> str:
        """What `True`, `TRUE` and JSON's `true` have in common; and `5.0` and `5`."""
        text = value.strip()
        if (word := text.lower()) in ("true", "false"):
            return word
        return whole[1] if (whole := _WHOLE.fullmatch(text)) else text

    @property
    def rows(self) -> int:
        return 1 + len(self.vocabulary)

    @property
    def codes(self) -> int:
        return 1

    @cached_property
    def known(self) -> dict[str | None, int]:
        rows = {value: row for row, value in enumerate(self.vocabulary, self.unknown + 1)}
        spelt = {self.spelling(value): rows[value] for value in reversed(rows)}
        return {None: self.unknown, **spelt, **rows}  # type: ignore[dict-item]

    def look_up(self, values: Iterable[Any]) -> list[int]:
        find = self.known.get
        return [find(value) or find(self.spelling(value), self.unknown) for value in values]

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        codes[:, 0] = self.look_up(values)

    def rows_in(self, earlier: Kind) -> list[int]:
        return earlier.look_up([None, *self.vocabulary]) if isinstance(earlier, Category) else []


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
