"""Single impressions of a snapshot, found by their keys with no scan."""

import hashlib
import math
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from numpy.typing import NDArray

from slaterank import columns
from slaterank.database import ROW_GROUP, scan
from slaterank.features.history import HistoryRules, State, context_hash
from slaterank.folder import Project

Key = tuple[str, str, str]  # user, slate, item


def index_files(project: Project) -> list[Path]:
    """The sorted hashes of the keys, and for each the row of `history` that has its last state."""
    return [project.stage("features") / f"logged.{name}" for name in ("hashes", "rows")]


def write_index(db: DuckDBPyConnection, project: Project) -> None:
    batches = db.sql(f"""
        SELECT md5_number_lower(concat_ws(chr(0), user_id, slate_id, item_id)),
            max(file_row_number)::UBIGINT
        FROM {scan(project.history)} GROUP BY 1 ORDER BY 1
    """).to_arrow_reader()
    hashes, rows = drafts = [file.with_name(f"{file.name}-draft") for file in index_files(project)]
    with hashes.open("wb") as first, rows.open("wb") as second:
        for batch in batches:
            for file, values in zip((first, second), batch.columns, strict=True):
                file.write(values.to_numpy().tobytes())
    for draft, path in zip(drafts, index_files(project), strict=True):
        draft.replace(path)


class Logged:
    def __init__(self, project: Project, rules: HistoryRules) -> None:
        self._rules, self._file = rules, pq.ParquetFile(project.history)
        self._hashes, self._rows = map(_mapped, index_files(project))
        self._group, self._reading = lru_cache(8)(self._file.read_row_group), threading.Lock()

    def find(self, keys: list[Key]) -> dict[Key, State]:
        digests = b"".join(
            hashlib.md5("\0".join(key).encode(), usedforsecurity=False).digest() for key in keys
        )
        hashes = np.frombuffer(digests, "<u8")[1::2]
        places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        found = np.flatnonzero(self._hashes[places] == hashes).tolist()
        rows = sorted((int(self._rows[places[at]]), keys[at]) for at in found)
        return {key: self._state(number) for number, key in rows}

    def _state(self, number: int) -> State:
        with self._reading:
            table = self._group(number // ROW_GROUP).slice(number % ROW_GROUP, 1)
        times = (table[name].cast(pa.int64()) for name in ("since", "shown_at", "liked_at"))
        since, shown, liked = (time[0].as_py() or 0 for time in times)
        [row] = table.to_pylist()
        labels = (row[columns.label(task)] for task in self._rules.tasks)
        return State(
            row[columns.ITEM],
            since,
            shown,
            liked,
            position=row[columns.POSITION],
            context=tuple(context_hash(row[columns.past(n)]) for n in self._rules.context),
            outcomes=tuple(math.nan if label is None else label for label in labels),
            weight=row[columns.WEIGHT] or 1.0,
            listed=row["listed"],
            hidden=row["hidden"],
        )


def _mapped(file: Path) -> NDArray[np.uint64]:
    """An empty file cannot be mapped."""
    if not file.stat().st_size:
        return np.zeros(1, np.uint64)
    return np.asarray(np.memmap(file, np.uint64, "r"))
