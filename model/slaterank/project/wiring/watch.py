"""Stage `watch`: a stamp of the logs and the feedback, taken before `ingest` reads them.

DVC hashes a stage's dependencies when the stage ends. If they were `ingest`'s, a row that arrived
while it ran would count as read. So this stage depends on the data, and `ingest` on the stamp.
"""

import hashlib
import os
from pathlib import Path
from typing import get_args

from slaterank.config import Params
from slaterank.config.data import Table
from slaterank.folder import Project
from slaterank.ingest.files.paths import matching_files
from slaterank.project.wiring.links import JOURNALS, link_inputs
from slaterank.store.feedback.database import URL_VARIABLE, postgresql_marker
from slaterank.store.feedback.log import FeedbackLog


def run(project: Project, params: Params) -> None:
    link_inputs(project, params.data)  # new files may lie where the old links do not show them
    patterns = filter(None, (getattr(params.data, table) for table in get_args(Table)))
    logs = [file for pattern in patterns for file in matching_files(project.home.root, pattern)]
    feedback = matching_files(project.feedback, ".")
    files = [*logs, *(file for file in feedback if not file.match(JOURNALS))]
    remote = os.environ.get(URL_VARIABLE) or postgresql_marker(project).exists()
    last = FeedbackLog(project).last_number() if remote else 0
    stamp = hashlib.sha256(ascii([*map(_version, files), *[last] * bool(last)]).encode())
    (project.state / "watched").write_text(f"{stamp.hexdigest()}\n")


def _version(file: Path) -> tuple[str, int, int, int]:
    """Any write changes it, even one that keeps the size and sets the time back."""
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
