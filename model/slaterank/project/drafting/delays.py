"""How long each outcome of the events takes to come, and so how long a row must wait for it."""

from collections.abc import Mapping

from slaterank.config.data import Data
from slaterank.config.duration import seconds
from slaterank.config.schema import Task
from slaterank.ingest.events import read_event_time
from slaterank.ingest.files import values
from slaterank.project.drafting.labels import EventKeys
from slaterank.project.drafting.sample import Column, Sample

COVERED = 0.95  # of the outcomes
PROMPT_SECONDS = 600  # so few rows are younger than this that none need wait
SKEW_SECONDS = seconds(Data().clock_skew)
WAITS = ("1h", "2h", "6h", "12h", "1d", "2d", "3d", "5d", "7d", "14d", "30d")


def with_waits(
    tasks: Mapping[str, Task], logs: Sample, shown: Column, keys: EventKeys, time: Column
) -> dict[str, Task]:
    """Give `within` to the tasks that are slow. At least half of the logs' time stays observed."""
    events, waiting = keys.events.source, dict(tasks)
    showings = f"""SELECT {keys.logged} AS key,
        epoch({values.read_time(logs.source, shown.name).value}) AS t FROM {logs.source.table}"""
    for name, task in tasks.items():
        if task.kind == "binary" and task.column not in logs.source.columns:
            [(delay, span)] = events.db.sql(f"""
                SELECT quantile_disc(e.t - s.t, {COVERED}), max(e.t) - min(s.t) FROM (
                    SELECT {keys.own} AS key,
                        epoch({read_event_time(events, time.name).value}) AS t
                    FROM {events.table} WHERE {keys.happened(task)}
                ) e ASOF JOIN ({showings}) s ON e.key = s.key AND e.t + {SKEW_SECONDS} >= s.t
            """).fetchall()
            possible = [wait for wait in WAITS if seconds(wait) <= (span or 0) / 2]
            if possible and delay > PROMPT_SECONDS:
                within = next((wait for wait in possible if seconds(wait) >= delay), possible[-1])
                waiting[name] = task.model_copy(update={"within": within})
    return waiting
