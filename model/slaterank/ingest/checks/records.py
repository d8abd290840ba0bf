"""What `ingest` and `validate` hand over to be reported."""

from datetime import datetime

import msgspec


class Example(msgspec.Struct):
    """A value that failed a check, and where the user finds it."""

    file: str
    row: int | None  # the line of a text file or the row of a Parquet file, from 1
    value: str  # the user's own text: escape it


class Check(msgspec.Struct):
    """One thing that must hold of the data. All of its text may quote the user's."""

    name: str  # what must hold, as a short clause
    column: str
    passed: bool
    failures: int = 0  # how many rows, or splits, break it
    problem: str = ""  # if it failed: a sentence with file, column, rows and remedy
    examples: list[Example] = []
    stops: bool = True  # whether its failure ends the run


class SplitSummary(msgspec.Struct):
    impressions: int
    slates: int
    first_shown: datetime
    last_shown: datetime
    means: dict[str, float | None]  # by task, over the observed outcomes


class Note(msgspec.Struct):
    """Rows that were merged, left out or kept with gaps."""

    count: int
    text: str  # follows the count: "12 repeated impressions were counted once"


class DataSummary(msgspec.Struct):
    impressions: int
    slates: int
    users: int
    items: int
    longest_slate: int
    splits: dict[str, SplitSummary]  # a split with no rows is absent
    notes: list[Note]
