"""The offline features as one run of the pipeline left them."""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slaterank import columns
from slaterank.config.duration import Duration
from slaterank.config.schema import Schema
from slaterank.config.section import Section
from slaterank.database import parts
from slaterank.errors import SlaterankError
from slaterank.features.history import History, HistoryRules
from slaterank.features.windows import Events
from slaterank.folder import Project
from slaterank.ingest.outliers import Ranges
from slaterank.store import views
from slaterank.store.logged import Logged, index_files

BATCH_ROWS = 2_000
EPOCH = datetime.fromtimestamp(0, UTC)
FOR_EVER = 1 << 53

Copy = Callable[[Path, Path], object]


class Description(Section):
    """What the views were computed from, and what live updates need in order to continue them."""

    of: Schema
    source: str  # a digest of what `ingest` wrote
    through: int  # the number of the last report of the feedback log that is in them
    ranges: Ranges  # outside these, outcomes were set aside
    sizes: dict[str, int]  # the usual length of each list that clients send, by its column
    window: Duration | None


@dataclass(frozen=True)
class Snapshot:
    """A project's folder, or one that `copy_into` laid out like it."""

    root: Path

    @cached_property
    def description(self) -> Description:
        try:
            return Description.model_validate_json(self.description_file.read_bytes())
        except FileNotFoundError, ValueError:
            raise SlaterankError(
                f"Cannot read {self.description_file}: run `slaterank setup` and `dvc repro`."
            ) from None

    @cached_property
    def name(self) -> str:
        """The same on every machine that has these features."""
        return hashlib.sha256(self.description.model_dump_json().encode()).hexdigest()[:12]

    @property
    def schema(self) -> Schema:
        return self.description.of

    @cached_property
    def rules(self) -> HistoryRules:
        return HistoryRules(self.schema)

    @cached_property
    def logged(self) -> Logged:
        return Logged(self.project, self.rules)

    @property
    def project(self) -> Project:
        return Project(self.root)

    @property
    def description_file(self) -> Path:
        return self.project.stage("features") / "history.json"

    def describe(self, description: Description) -> None:
        """It is written last, so it marks a whole snapshot."""
        self.description_file.write_text(description.model_dump_json(indent=2))

    def parts(self, view: str) -> list[Path]:
        return parts(views.view_folder(self.project, view))

    def copy_into(self, folder: Path, copy: Copy = shutil.copyfile) -> Snapshot:
        """A snapshot that outlives this one, unless a run of the pipeline has left it in pieces."""
        project = self.project
        try:
            before = self.description_file.stat().st_mtime_ns
            online = [part for view in views.ONLINE_VIEWS for part in self.parts(view)]
            for source in (*online, *index_files(project), project.history, self.description_file):
                target = folder / source.relative_to(self.root)
                target.parent.mkdir(parents=True, exist_ok=True)
                copy(source, target)
            profiles = [project.profiles(side) for side in ("user", "item")]
            is_copy = not project.params_file.exists()
            same_logs = (
                is_copy or fingerprint(project.history, *profiles) == self.description.source
            )
            if same_logs and self.description_file.stat().st_mtime_ns == before:
                return Snapshot(folder)
        except FileNotFoundError:
            pass
        raise SlaterankError(
            f"The features under {self.root} are missing or older than the logs: run `dvc repro`."
        )

    def latest(self, view: str, part: Path, since: datetime | None = None) -> Iterator[pa.Table]:
        """Batches of each key's last row, from a part sorted by key and stamp.

        A profile that is dated in the future waits. Of history, all that is held counts.
        """
        file, key = pq.ParquetFile(part), views.key(view)
        keys, stamps, *_ = (table := file.read([key, columns.STAMP, *_totals(view)])).columns
        if view in views.PROFILE_VIEWS:
            due = pc.less_equal(stamps, datetime.fromtimestamp(time.time(), UTC))
            due = pc.and_(due, pc.greater(stamps, since)) if since else due
        else:
            due = table[-1].is_valid()
        if not len(rows := np.flatnonzero(due)):
            return
        keys, last = keys.take(rows), np.zeros(len(stamps), bool)
        last[rows[np.append(pc.not_equal(keys[:-1], keys[1:]).to_numpy(), True)]] = True
        if view not in views.PROFILE_VIEWS and self._goes_on(view, part, keys[-1]):
            last[rows[-1]] = False
        start = 0
        for batch in file.iter_batches(4 * BATCH_ROWS):
            kept = batch.filter(last[start : start + len(batch)])
            start += len(batch)
            for offset in range(0, len(kept), BATCH_ROWS):
                yield pa.Table.from_batches([kept.slice(offset, BATCH_ROWS)])

    def histories(self, totals: pa.Table, times: Any = FOR_EVER) -> Iterator[History]:
        """The history behind each of some rows of `user_history`, as it was at its time."""
        users = totals[columns.USER]
        least, most = pc.min_max(users).as_py().values()
        among = (pc.field(columns.USER) >= least) & (pc.field(columns.USER) <= most)
        table = pq.read_table(self.project.history, filters=among, partitioning=None)
        events = Events(table.filter(pc.is_in(table[columns.USER], users)), self.rules)
        return events.histories(totals, np.broadcast_to(times, len(totals)))

    def _goes_on(self, view: str, part: Path, key: pa.Scalar) -> bool:
        """Whether the next part has later rows of a key."""
        for following in [file for file in self.parts(view) if file > part][:1]:
            names = [views.key(view), *_totals(view)]
            head = next(pq.ParquetFile(following).iter_batches(1, columns=names), None)
            return head is not None and head[0][0] == key and head[1][0].is_valid
        return False


def fingerprint(*files: Path) -> str:
    """A Parquet file ends with the sizes and ranges of all that it holds."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << 20)))
            digest.update(file.read())
    return digest.hexdigest()


def _totals(view: str) -> list[str]:
    """The column that is null in the row that ends a visit."""
    return [] if view in views.PROFILE_VIEWS else [columns.impressions(view.partition("_")[0])]
