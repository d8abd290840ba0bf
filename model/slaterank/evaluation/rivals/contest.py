"""Each rival's predictions for the test rows."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from slaterank import columns
from slaterank.evaluation.records import LOGGED, TREES, Rivals
from slaterank.evaluation.rivals.recipe import PRIOR_ROWS, Recipe
from slaterank.evaluation.rivals.table import Column, Table
from slaterank.evaluation.rivals.trees import Trees
from slaterank.metrics import Array, selection_score
from slaterank.progress import track


def write_rivals(table: Table, folder: Path) -> None:
    """`TASK.parquet` has each test `row` of the training set, and a column for each rival."""
    recipe, params = Recipe(table), table.params
    matrix = recipe.matrix()
    for task, name in track([*enumerate(params.tasks)], "rivals"):
        tested, found = table.labelled(task, columns.TEST)[0], {}
        trees = Trees(table, matrix, task)
        if trees.can_learn and len(tested):
            settings = trees.tune(params.tune.rival_trials if task == 0 else 0)
            found[TREES] = trees.predict(trees.fit(settings), tested)
        found |= {rival: scores[tested] for rival, scores in _untrained(recipe, task)}
        pq.write_table(pa.table({"row": table.rows[tested], **found}), folder / f"{name}.parquet")
    about = Rivals(
        len(table.rows) / len(table.data.split), matrix.values.shape[1], params.tune.rival_trials
    )
    (folder / "rivals.json").write_bytes(msgspec.json.encode(about))


def _untrained(recipe: Recipe, task: int) -> Iterator[tuple[str, Array]]:
    table = recipe.table
    for number, name in enumerate(table.params.data.columns.scores):
        yield f"your {name}", table.logged[columns.score(number)]
    if table.logged["position"].any():
        yield LOGGED, -table.logged["position"]
    yield "the user's rate × the item's", recipe.rates(task)
    at, labels = table.labelled(task, columns.VALID)
    singles = (
        (selection_score(labels, scores[at], table.slate[at]), -number, name, scores)
        for number, (name, scores) in enumerate(_singles(recipe, task))
    )
    if best := max((single for single in singles if np.isfinite(single[0])), default=None):
        yield f"the best single column, {best[2]}", best[3]


def _singles(recipe: Recipe, task: int) -> Iterator[tuple[str, Array]]:
    """A number counts in either direction, and a category by its mean outcome in training."""
    trained = recipe.table.labelled(task, columns.TRAIN)
    for column in recipe.columns:
        if column.values.ndim == 2:
            yield column.name, _group_means(column, *trained)
        else:
            for sign in (1, -1):
                yield column.name, np.nan_to_num(sign * column.values, nan=-np.inf)


def _group_means(column: Column, at: Array, labels: Array) -> Array:
    group = column.values[:, 0] + 1
    rows, totals = (np.bincount(group[at], each, group.max() + 1) for each in (None, labels))
    mean = totals.sum() / max(rows.sum(), 1)
    return np.asarray((totals + PRIOR_ROWS * mean)[group] / (rows + PRIOR_ROWS)[group])
