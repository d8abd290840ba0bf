"""The offline features as one run of the pipeline left them, and what feedback adds to them."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from slaterank import columns
from slaterank.database import literal, parts, scan
from slaterank.errors import SlaterankError
from slaterank.features.history import HistoryQueries
from slaterank.folder import Project
from slaterank.ingest.merging import merged
from slaterank.store import views

BATCH_ROWS = 2_000
EPOCH = datetime.fromtimestamp(0, UTC)

Copy = Callable[[Path, Path], object]


@dataclass(frozen=True)
class Snapshot:
    """A project's folder, or one that `copy_into` laid out like it."""

    root: Path

    @cached_property
    def queries(self) -> HistoryQueries:
        try:
            return HistoryQueries.model_validate_json(self._description.read_bytes())
        except (FileNotFoundError, ValueError):
            raise SlaterankError(f"Cannot read {self._description}: run `dvc repro`.") from None

    def describe(self, queries: HistoryQueries) -> None:
        """Record, last of all, what the views were computed from. Both may have changed since."""
        self._source.write_text(_fingerprint(self._impressions))
        self._description.write_text(queries.model_dump_json(indent=2))

    def parts(self, view: str) -> list[Path]:
        return parts(views.view_folder(Project(self.root), view))

    @property
    def item_profiles(self) -> str:
        """SQL that reads them."""
        return scan(*self.parts(views.ITEM_PROFILE))

    def copy_into(self, folder: Path, copy: Copy = shutil.copyfile) -> "Snapshot":
        """A snapshot that outlives this one, unless a run of the pipeline has left it in pieces."""
        try:
            before = self._description.stat().st_mtime_ns
            online = [part for view in views.ONLINE_VIEWS for part in self.parts(view)]
            for source in (*online, self._impressions, self._description):
                target = folder / source.relative_to(self.root)
                target.parent.mkdir(parents=True, exist_ok=True)
                copy(source, target)
            logs = _fingerprint(Snapshot(folder)._impressions)
            same_logs = not self._source.exists() or self._source.read_text() == logs
            if same_logs and self._description.stat().st_mtime_ns == before:
                return Snapshot(folder)
        except FileNotFoundError:
            pass
        raise SlaterankError(
            f"The features under {self.root} are missing or older than the logs: run `dvc repro`."
        )

    def period_start(self, now: datetime) -> datetime:
        """The last snapshot time of item history."""
        return now - (now - EPOCH) % timedelta(microseconds=self.queries.period_micros)

    def user_history(self, db: DuckDBPyConnection, feedback: str, item_profiles: str) -> pa.Table:
        """The latest history of the users in the relation `feedback`, which has all of theirs."""
        # For a few rows the cost is all planning, which `db.sql` would do twice.
        logged = f"FROM {scan(self._impressions)} SEMI JOIN {feedback} USING (user_id)"
        db.execute(f"CREATE OR REPLACE TEMP TABLE logged AS {logged}")
        rows = merged(self.queries.of, "logged", feedback)
        db.execute(f"CREATE OR REPLACE TEMP TABLE current AS {rows}")
        query = self.queries.users("current", item_profiles, latest=True)
        return db.execute(query).to_arrow_table()

    def item_history(self, db: DuckDBPyConnection, feedback: str, now: datetime) -> pa.Table:
        """The history, as of the last snapshot time, of the items in slates that have feedback."""
        logged, start = (
            scan(self._impressions),
            f"{literal(str(self.period_start(now)))}::TIMESTAMPTZ",
        )
        touched = f"""
            SELECT item_id FROM {feedback}
            UNION SELECT item_id FROM {logged} SEMI JOIN {feedback} USING (user_id, slate_id)
        """
        known = f"""(
            FROM ({merged(self.queries.of, logged, feedback)})
            WHERE known_at < {start} AND item_id IN ({touched})
        )"""
        history = self.queries.items(known, latest=True)
        return db.sql(
            f"SELECT * REPLACE ({start} AS {columns.STAMP}) FROM ({history})"
        ).to_arrow_table()

    @property
    def _description(self) -> Path:
        return Project(self.root).stage("features") / "history.json"

    @property
    def _source(self) -> Path:
        return self._description.with_name("impressions.sha256")

    @property
    def _impressions(self) -> Path:
        return Project(self.root).impressions


def _fingerprint(parquet: Path) -> str:
    """A Parquet file ends with the sizes and ranges of all that it holds."""
    with parquet.open("rb") as file:
        file.seek(max(0, parquet.stat().st_size - (1 << 20)))
        return hashlib.file_digest(file, "sha256").hexdigest()


def rows_in_force(
    part: Path, view: str, now: datetime, since: datetime | None = None
) -> Iterator[pa.Table]:
    """Batches of each key's last row stamped by `now`, from a part sorted by key and stamp."""
    file = pq.ParquetFile(part)
    stamps = file.read([columns.STAMP])[columns.STAMP]
    due = pc.less_equal(stamps, now)
    past = np.flatnonzero(pc.and_(due, pc.greater(stamps, since)) if since else due)
    if len(past) == 0:
        return
    keys = file.read([views.key(view)])[0].take(past)
    last = np.zeros(len(stamps), bool)
    last[past[np.append(pc.not_equal(keys[:-1], keys[1:]).to_numpy(), True)]] = True
    start = 0
    for batch in file.iter_batches(4 * BATCH_ROWS):
        kept = batch.filter(last[start : start + len(batch)])
        start += len(batch)
        for offset in range(0, len(kept), BATCH_ROWS):
            yield pa.Table.from_batches([kept.slice(offset, BATCH_ROWS)])
