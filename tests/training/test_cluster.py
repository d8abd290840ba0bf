import pytest
import torch
from safetensors.torch import load_file

from slaterank.config.model import Model
from slaterank.training.batches import Batches
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.cluster import torchrun
from slaterank.training.scoring import score_rows
from slaterank.training.tuning import Job

pytestmark = pytest.mark.slow

# 7 slates a batch and process: the last batch is short, and one process would lack a batch.
MODEL = Model(hidden=[16], epochs=4, batch_size=84, precision="float32")

WORKER = """
import sys
from pathlib import Path
import torch
from slaterank.config.model import Model
from slaterank.training.cluster import join_cluster
from slaterank.training.dataset import Dataset
from slaterank.training.recipe import train

with join_cluster(torch.device("cpu")) as cluster:
    data, model = Dataset.load(Path(sys.argv[1])), Model.model_validate_json(sys.argv[3])
    trained, _ = train(data, model, [{}], Path("no fits"), cluster=cluster)
    trained.save(Path(sys.argv[2], str(cluster.rank)))
"""


@pytest.mark.soak
def test_two_processes_end_identical_and_as_good_as_one(feed, feed_folder, tmp_path):
    assert int(feed.holds("train").sum()) % MODEL.batch_size
    (tmp_path / "worker.py").write_text(WORKER)
    torchrun(2, *map(str, [tmp_path / "worker.py", feed_folder, tmp_path, MODEL.model_dump_json()]))
    first, second = (load_file(tmp_path / rank / "weights.safetensors") for rank in "01")
    assert all(torch.equal(first[name], second[name]) for name in first)
    together, alone = (
        score_rows(each.predict, Batches(feed, "valid", each.heads), feed).metric(each.heads, 0)
        for each in (Checkpoint.load(tmp_path / "0"), Job(feed_folder, MODEL).fit().objective)
    )
    assert together == pytest.approx(alone, abs=0.002)
