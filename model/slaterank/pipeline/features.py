"""Stage `features`: compute the files behind the five Feast views."""

import json

from slaterank.config import Params
from slaterank.features.history import HistoryQueries
from slaterank.folder import Project
from slaterank.store.compute import compute_views, list_sizes
from slaterank.store.snapshot import Snapshot


def run(project: Project, params: Params) -> None:
    queries = HistoryQueries(
        of=params.as_schema,
        training_outcomes_only=params.split.by != "time",
        ranges=json.loads(project.outcome_ranges.read_bytes()),
        sizes=list_sizes(project, params),
    )
    if params.features.engine == "spark":
        from slaterank.store import spark

        spark.compute_views(project, queries)
    else:
        compute_views(project, queries)
    Snapshot(project.root).describe(queries)
