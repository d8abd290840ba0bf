"""`categories`: a list of categories, such as tags. Its vector is the mean of theirs."""

from typing import Annotated, Any, Self

import msgspec

from slaterank.config.limits import MAX_CELL_CHARACTERS, MAX_LIST_VALUES
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Codes, Floats, TrainingRows, Values
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading, read_list

MOST_READ = 16

Sent = Annotated[list[Any], msgspec.Meta(max_length=MAX_LIST_VALUES)] | None


class Categories(Category, kw_only=True):
    stored = "VARCHAR[]"
    width: int  # how many of a list's first values are read

    @classmethod
    def read(cls, source: Source, name: str) -> Reading:
        value, rules = read_list(source, name)
        return Reading(f"present({value})", rules)

    @classmethod
    def parse(cls, sent: list[Any], size: int | None) -> list[Any]:
        given = msgspec.convert(sent, list[Sent])
        lists = [each and list(filter(None, Category.parse(each, None))) for each in given]
        if any(sum(map(len, each)) > MAX_CELL_CHARACTERS for each in lists if each):
            raise ValueError(f"Expected at most {MAX_CELL_CHARACTERS:,} characters in a list")
        return lists

    @classmethod
    def glance(cls, column: str) -> str:
        return f"nullif({column}::VARCHAR, '[]')"

    @classmethod
    def members(cls, column: str) -> str:
        return column

    @classmethod
    def fit(cls, column: str, rows: TrainingRows, earlier: Self | None) -> Self:
        longest = max(map(int, rows.counts(f'len("{column}")::VARCHAR')), default=1)
        width = min(max(longest, 1), MOST_READ)
        counts = rows.counts(f'unnest("{column}"[:{width}])')
        return cls(column=column, vocabulary=cls.learn(rows, counts, earlier), width=width)

    @property
    def codes(self) -> int:
        return self.width

    def encode(self, values: Values, codes: Codes, floats: Floats) -> None:
        codes[:, 0] = self.unknown
        for row, members in enumerate(values):
            if members is not None:
                found = self.look_up(members[: self.width])
                codes[row, : len(found)] = found
