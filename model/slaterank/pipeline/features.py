"""Stage `features`: compute the files behind the Feast views."""

import json

from slaterank.config import Params
from slaterank.folder import Project
from slaterank.store.compute import compute_snapshot


def run(project: Project, params: Params) -> None:
    read = json.loads(project.ingested.read_bytes())
    compute_snapshot(project, params.as_schema, **read)
