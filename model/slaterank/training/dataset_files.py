"""Writing the arrays of a `Dataset`."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import parts
from slaterank.features.encoding import Encoder, Side
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store.past_slates import Pasts
from slaterank.training.crossing import from_pasts

ROWS = 100_000


def write_dataset(project: Project, schema: Schema, encoder: Encoder) -> None:
    """Encode the joined pieces into `project.encoded`, one piece in memory at a time."""
    shutil.rmtree(project.encoded, ignore_errors=True)
    project.encoded.mkdir()
    profiles = pq.read_table(project.joined_items, partitioning=None)
    files = _Arrays(project.encoded)
    files.append(_profiles(encoder, pa.table({columns.ITEM: [None]})))
    for batch in profiles.to_batches(ROWS):
        files.append(_profiles(encoder, pa.table(batch)))
    pasts, attributes = Pasts(encoder, schema, profiles), files.written("profile_floats")
    folders = project.joined_slates, project.joined_impressions, project.joined_history
    for pieces in track([*zip(*map(parts, folders), strict=True)], "encoding"):
        slates, rows, history = (pq.ParquetFile(piece).read() for piece in pieces)
        starts = np.flatnonzero(pc.equal(rows[columns.POSITION], 0))
        sizes, user = np.diff(starts, append=len(rows)), encoder.sides["user"].of_table(slates)
        arrays = _rows(encoder, schema, rows)
        arrays |= {"sizes": sizes, "user": user.codes, "user_floats": user.floats}
        found = from_pasts(encoder, pasts(slates, sizes, rows, history), arrays, attributes)
        files.append(arrays | found)
    files.finish()
    encoder.save(project.encoded)


def _profiles(encoder: Encoder, table: pa.Table) -> dict[str, NDArray[Any]]:
    codes, floats = Side(encoder.item[1 : 1 + encoder.attributes]).of_table(table)
    return {"profile": codes, "profile_floats": floats}


def _rows(encoder: Encoder, schema: Schema, table: pa.Table) -> dict[str, NDArray[Any]]:
    item = Side([encoder.item[0], *encoder.item[1 + encoder.attributes :]]).of_table(table)
    candidate = encoder.sides["candidate"].of_table(table)
    own = [columns.split(t) if t in schema.delayed else columns.SPLIT for t in schema.tasks]
    names = [columns.SPLIT, *(own if schema.delayed else [])]
    splits = np.stack([pc.index_in(table[n], pa.array(columns.SPLITS)) for n in names], 1).astype(
        np.int8
    )
    return {
        "profile_row": table[columns.ITEM_ROW].fill_null(0).to_numpy().astype(np.int32),
        "item": item.codes,
        "item_floats": item.floats,
        "candidate": candidate.codes,
        "candidate_floats": candidate.floats,
        "weight": table[columns.WEIGHT].fill_null(1).to_numpy().astype(np.float32),
        "labels": encoder.labels(table),
        "split": splits[:, 0],
        "task_split": splits[:, 1:],
    }


class _Arrays:
    """NumPy files that grow. A header has room for any length, and is written again at the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._headers: dict[str, dict[str, Any]] = {}

    def append(self, arrays: dict[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            rows = self._headers[name]["shape"][0] if name in self._headers else 0
            shape = (rows + len(array), *array.shape[1:])
            self._headers[name] = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            with (self._folder / f"{name}.npy").open("ab") as file:
                if not file.tell():
                    np.lib.format.write_array_header_1_0(file, self._headers[name])
                array.tofile(file)

    def finish(self) -> None:
        for name, header in self._headers.items():
            with (self._folder / f"{name}.npy").open("r+b") as file:
                np.lib.format.write_array_header_1_0(file, header)

    def written(self, name: str) -> NDArray[Any]:
        self.finish()
        return np.asarray(np.load(self._folder / f"{name}.npy"))
