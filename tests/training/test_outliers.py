"""One absurd label that has reached the joined training set."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from slaterank import columns
from slaterank.config import load_params
from slaterank.config.model import Model
from slaterank.features.encoder_fit import fit_encoder
from slaterank.folder import Project
from slaterank.nn.heads import Heads
from slaterank.training.batches import Batches
from slaterank.training.dataset import Dataset
from slaterank.training.dataset_files import write_dataset
from slaterank.training.scoring import score_rows
from slaterank.training.tuning import Job

WATCH = columns.label("watch")


@pytest.fixture(scope="module")
def clean(make_project):
    return make_project(until="dataset", **{"data.news.users": 400})


def relabelled(clean, folder, change):
    """A copy whose watch times `change(labels, splits)` has altered in place."""
    project = Project(shutil.copytree(clean.root, folder / "project", symlinks=True))
    (piece,) = project.joined_impressions.glob("*.parquet")
    table = pq.read_table(piece)
    labels = table[WATCH].to_numpy().copy()
    change(labels, table[columns.SPLIT].to_numpy())
    column = pa.array(labels, from_pandas=True)
    pq.write_table(table.set_column(table.column_names.index(WATCH), WATCH, column), piece)
    params = load_params(project.params_file)
    write_dataset(project, params, fit_encoder(project, params))
    return project


def watch_errors(project):
    """The MAE on validation rows, as early stopping sees it, and on test rows."""
    objective = (
        Job(project.encoded, Model(method="baseline", hidden=[16], epochs=2)).fit().objective
    )
    data, heads = Dataset.load(project.encoded), objective.heads
    splits = (Batches(data, split, heads) for split in (columns.VALID, columns.TEST))
    return [score_rows(objective.predict, split, data).metric(heads, 1) for split in splits]


@pytest.mark.slow
@pytest.mark.parametrize("absurd", [1.8e12, -1.8e12])
@pytest.mark.parametrize("split", [columns.TRAIN, columns.VALID])
def test_one_absurd_label_barely_moves_the_model(clean, tmp_path, split, absurd):
    def spoil(labels, splits):
        labels[np.flatnonzero((splits == split) & ~np.isnan(labels))[0]] = absurd

    (valid, test), expected = watch_errors(relabelled(clean, tmp_path, spoil)), watch_errors(clean)
    assert test == pytest.approx(expected[1], rel=0.05)
    assert valid == pytest.approx(expected[0], rel=0.25)


@pytest.mark.slow
def test_an_outcome_that_is_rarely_above_zero_keeps_its_size(clean, tmp_path):
    def rare(labels, splits):
        labels[:] = 0
        labels[::1000] = 80

    outcomes = Dataset.load(relabelled(clean, tmp_path, rare).encoded).encoder.outcomes
    target = Heads(outcomes).targets(torch.tensor([1.0, 80.0])).values[1]
    assert float(target) * outcomes[1].scale == pytest.approx(80)
