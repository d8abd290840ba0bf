"""The files under `reports/` that programs read."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from slaterank import columns
from slaterank.evaluation.pages.writing import write_json
from slaterank.evaluation.records import TREES
from slaterank.evaluation.scores import DIGITS, TaskScores


def write_predictions(
    pieces: Iterator[pa.Table], tasks: Iterable[str], folder: Path, whole: Path
) -> None:
    """Write the ids, outcomes and predictions into `folder`, and every column to `whole`."""

    def published(piece: pa.Table) -> pa.Table:
        kept = {key: piece[key] for key in (columns.SLATE, columns.USER, columns.ITEM)}
        is_visitor = pc.starts_with(kept[columns.USER], columns.VISITOR)
        kept[columns.USER] = pc.if_else(is_visitor, None, kept[columns.USER])
        for task in tasks:
            label = piece[columns.label(task)]
            kept[task] = pc.if_else(pc.is_nan(label), None, label)
            kept[columns.prediction(task)] = piece[columns.prediction(task)]
        return pa.table(kept)

    folder.mkdir(exist_ok=True)
    first = next(pieces)
    with (
        pq.ParquetWriter(whole, first.schema) as everything,
        pq.ParquetWriter(folder / "predictions.parquet", published(first).schema) as public,
    ):
        for piece in chain([first], pieces):
            everything.write_table(piece)
            public.write_table(published(piece))


def write_metrics(tasks: Mapping[str, TaskScores], folder: Path) -> None:
    """Write what `dvc metrics` shows, and the first task's calibration for `dvc plots`."""
    trees = {
        name: {lead.metric.lower(): round(lead.rival, DIGITS) for lead in of.rivals[TREES].leads}
        for name, of in tasks.items()
        if TREES in of.rivals
    }
    test = {name: of.model for name, of in tasks.items()}
    write_json(folder / "metrics.json", {"test": test, "lightgbm": trees})
    name, scores = next(iter(tasks.items()))
    bins = zip(*(values.round(DIGITS).tolist() for values in scores.calibration), strict=True)
    points = [{"task": name, "predicted": p, "observed": o, "rows": rows} for p, o, rows in bins]
    write_json(folder / "calibration.json", points)
