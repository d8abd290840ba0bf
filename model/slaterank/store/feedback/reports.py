"""A report: what one post, or one file, says of one slate at one time. The log keeps it as JSON,
by the names of tasks and features, so that it outlives a change of either."""

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from slaterank import columns
from slaterank.config.schema import Schema

if TYPE_CHECKING:
    import pyarrow as pa


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    item_id: str
    position: int | None = None
    outcomes: dict[str, float] = {}
    candidate: dict[str, Any] = {}
    weight: float | None = None


class Report(msgspec.Struct, omit_defaults=True):
    slate_id: str
    user_id: str
    rows: list[Row]
    time: int | None = None  # in microseconds since 1970; by default, when it arrived
    context: dict[str, Any] = {}
    shows: bool = True  # false for an outcome that came alone
    posted: bool = True  # false for rows of a file
    receipt: str = ""  # of the answer that it shows
    attributes: dict[str, Any] = {}  # of a change: by their stored names

    def known(self, arrival: int) -> int:
        """Serving cannot have had a post before it arrived. A file counts from its own times."""
        return max(self.time or 0, arrival) if self.posted or self.time is None else self.time


Subject = Literal["~user", "~item", "~retired"]
"""A change of a user or of the catalogue is a report with no rows, and this as its slate."""

_ITEM = f"{columns.ONE_VISIT}item:"  # so that nothing looks for its history


def change(subject: Subject, entity: str, attributes: dict[str, Any], time: int) -> Report:
    """Its `time` tells it from an equal one before it."""
    return Report(subject, _ITEM * (subject != "~user") + entity, [], time, attributes=attributes)


def changed(report: Report) -> str:
    """The user or item that a change is of."""
    return report.user_id if report.slate_id == "~user" else report.user_id.removeprefix(_ITEM)


class News(NamedTuple):
    """Some reports, among the earlier ones of the same slates."""

    reports: list[tuple[int, Report]]  # in the order of their numbers
    numbers: set[int]  # of those that are new
    through: int


def reports_of(table: pa.Table, schema: Schema) -> Iterator[Report]:
    """From the rows of a feedback file, which come slate by slate."""
    context = [feature.column for feature in schema.attributes["context"]]
    candidate = [feature.column for feature in schema.attributes["candidate"]]
    times = table[columns.KNOWN_AT].cast("int64")
    rows = table.drop_columns([columns.SHOWN_AT, columns.KNOWN_AT]).append_column("_time", times)

    def given(row: dict[str, Any], names: list[str]) -> dict[str, Any]:
        return {name: row[name] for name in names if row.get(name) is not None}

    def shared(row: dict[str, Any]) -> tuple[Any, ...]:
        slate, user = row[columns.SLATE], row[columns.USER]
        return slate, user, row["_time"], given(row, context), row["_shows"]

    labels = {task: columns.label(task) for task in schema.tasks}
    for (slate, user, time, asked, shows), own in groupby(rows.to_pylist(), shared):
        listed = [
            Row(
                row[columns.ITEM],
                row[columns.POSITION],
                {task: row[label] for task, label in labels.items() if row[label] is not None},
                given(row, candidate),
                row[columns.WEIGHT],
            )
            for row in own
        ]
        yield Report(slate, user, listed, time, asked, shows, posted=False)
