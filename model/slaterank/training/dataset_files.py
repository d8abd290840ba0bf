"""Writing the arrays of a `Dataset`. It needs no torch, so the `dataset` stage loads none."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import ValidationError

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import parts
from slaterank.features.encoding import Encoder, Side
from slaterank.folder import Project

ROWS = 100_000


@contextmanager
def whole_dataset(project: Project, schema: Schema) -> Iterator[None]:
    """The schema goes before the block writes anything, and comes back only if it ends well."""
    _schema_file(project).unlink(missing_ok=True)
    yield
    _schema_file(project).write_text(schema.model_dump_json(indent=2), encoding="utf-8")


def dataset_schema(project: Project) -> Schema | None:
    """The features and tasks of the dataset, or None unless it is whole."""
    try:
        return Schema.model_validate_json(_schema_file(project).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def write_dataset(project: Project, encoder: Encoder) -> None:
    """Encode the joined pieces into `project.encoded`, one piece in memory at a time."""
    shutil.rmtree(project.encoded, ignore_errors=True)
    project.encoded.mkdir()
    encoder.save(project.encoded)
    sources = {
        _slates: parts(project.joined_slates),
        _profiles: [project.joined_items],
        _rows: parts(project.joined_impressions),
    }
    for encode, pieces in sources.items():
        first = [pa.table({columns.ITEM: [None]})] if encode is _profiles else []
        total = len(first) + sum(pq.read_metadata(piece).num_rows for piece in pieces)
        batches = (batch for piece in pieces for batch in pq.ParquetFile(piece).iter_batches(ROWS))
        for table in chain(first, map(pa.table, batches)):
            for name, array in encode(encoder, table).items():
                _append(project.encoded / f"{name}.npy", array, total)


def _schema_file(project: Project) -> Path:
    return project.stage("dataset") / "schema.json"


def _slates(encoder: Encoder, table: pa.Table) -> dict[str, NDArray[Any]]:
    sizes = pc.list_value_length(table[columns.SLATE_ITEMS]).to_numpy().astype(np.int64)
    return {"sizes": sizes, **encoder.users(table)._asdict()}


def _profiles(encoder: Encoder, table: pa.Table) -> dict[str, NDArray[Any]]:
    codes, floats = Side(encoder.item[1 : 1 + encoder.attributes]).of_table(table)
    return {"profile": codes, "profile_floats": floats}


def _rows(encoder: Encoder, table: pa.Table) -> dict[str, NDArray[Any]]:
    item = Side([encoder.item[0], *encoder.item[1 + encoder.attributes :]]).of_table(table)
    candidate = encoder.sides["candidate"].of_table(table)
    split = pc.index_in(table[columns.SPLIT], pa.array(columns.SPLITS))
    return {
        "profile_row": table[columns.ITEM_ROW].fill_null(0).to_numpy().astype(np.int32),
        "item": item.codes,
        "item_floats": item.floats,
        "candidate": candidate.codes,
        "candidate_floats": candidate.floats,
        "weight": table[columns.WEIGHT].fill_null(1).to_numpy().astype(np.float32),
        "labels": encoder.labels(table),
        "split": split.to_numpy().astype(np.int8),
    }


def _append(path: Path, array: NDArray[Any], total: int) -> None:
    with path.open("ab") as file:
        if not file.tell():
            header = {"descr": array.dtype.str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(
                file, header | {"shape": (total, *array.shape[1:])}
            )
        array.tofile(file)
