"""The outcomes of each impression of the sample, from its own columns or from the events."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from slaterank.config.schema import Task
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.project.drafting.sample import Column, Sample


class EventKeys(NamedTuple):
    events: Sample
    pairs: list[tuple[Column, Column]]  # a column of the events, and the logs' that it matches


def read_labels(
    tasks: Mapping[str, Task], logs: Sample, keys: EventKeys | None, kind: Column | None
) -> pd.DataFrame:
    """A column for each binary task, and for each other of the logs that is always observed.

    An event with no slate counts for every showing of its item to its user.
    """
    labels = {}
    for name, task in tasks.items():
        if task.kind != "binary" and task.given:
            continue
        if task.column in logs.source.columns:
            labels[name] = logs.series(values.read_outcome(logs.source, task.column, task).value)
        elif keys and task.kind == "binary":
            source = keys.events.source
            happened = f"lower({kind.sql}) = {literal(task.column)}" if kind else "true"
            if task.column in source.columns:
                happened = f"{values.read_outcome(source, task.column, task).value} = 1"
            own, logged = (", ".join(c.sql for c in side) for side in zip(*keys.pairs, strict=True))
            having = f"SELECT hash({own}) FROM {source.table} WHERE {happened}"
            labels[name] = logs.series(f"(hash({logged}) IN ({having}))::DOUBLE")
    return pd.DataFrame(labels)
