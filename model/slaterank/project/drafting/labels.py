"""The outcomes of each impression of the sample, from its own columns or from the events."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.ingest.impressions import read_outcome
from slaterank.project.drafting.sample import Column, Sample


class EventKeys(NamedTuple):
    events: Sample
    pairs: list[tuple[Column, Column]]  # a column of the events, and the logs' that it matches
    kind: Column | None  # the events' type

    @property
    def own(self) -> str:
        return f"hash({', '.join(own.sql for own, _ in self.pairs)})"

    @property
    def logged(self) -> str:
        return f"hash({', '.join(logged.sql for _, logged in self.pairs)})"

    def happened(self, task: Task) -> str:
        """SQL for whether an event is a positive outcome of a binary task."""
        if task.column in (source := self.events.source).columns:
            return f"{values.read_outcome(source, task.column, task).value} = 1"
        return f"lower({self.kind.sql}) = {literal(task.column)}" if self.kind else "true"


def read_labels(tasks: Mapping[str, Task], logs: Sample, keys: EventKeys | None) -> pd.DataFrame:
    """A column for each binary task, and for each other of the logs that is always observed.

    An event with no slate counts for every showing of its item to its user.
    """
    labels = {}
    for name, task in tasks.items():
        if task.kind != "binary" and task.given:
            continue
        if task.column in logs.source.columns:
            label, *moment = read_outcome(logs.source, name, task).values()
            labels[name] = logs.series(
                f"({moment[0].value} IS NOT NULL)::DOUBLE" if moment else label.value
            )
        elif keys and task.kind == "binary":
            events = keys.events.source.table
            having = f"SELECT {keys.own} FROM {events} WHERE {keys.happened(task)}"
            labels[name] = logs.series(f"({keys.logged} IN ({having}))::DOUBLE")
    return pd.DataFrame(labels)
