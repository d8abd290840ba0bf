import shutil

import pyarrow as pa
import pytest
import torch

from slaterank.config import load_params
from slaterank.folder import Project
from slaterank.nn.network import Inputs
from slaterank.pipeline.stages import Stage
from slaterank.project.presets import replace_keys
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.objectives import new_objective

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def grown(built_project, tmp_path_factory):
    """The built project, retrained from its last model on logs with more users."""
    root = tmp_path_factory.mktemp("grown") / "project"
    project = Project(shutil.copytree(built_project.root, root, symlinks=True))
    changes = {"data.news.users": 200, "model.warm_start": True, "model.rerank.enabled": False}
    changes |= {"tune.trials": 5, "model.epochs": 1}
    project.params_file.write_text(replace_keys(project.params_file.read_text(), changes))
    for stage in ("ingest", "features", "dataset", "tune", "train"):
        Stage(stage).run(project, load_params(project.params_file))
    return project


def test_vocabularies_grow_and_the_last_settings_are_kept(built_project, grown):
    before, after = (Checkpoint.load(p.checkpoint).encoder for p in (built_project, grown))
    assert set(before.user[0].vocabulary) < set(after.user[0].vocabulary)
    assert (grown.stage("tune") / "trials.json").read_text() == "[]"


def test_the_new_model_starts_by_predicting_what_the_last_one_did(built_project, grown):
    last, encoder = (
        Checkpoint.load(built_project.checkpoint),
        Checkpoint.load(grown.checkpoint).encoder,
    )
    start = Checkpoint(encoder, new_objective(encoder.layout, last.objective.model).eval())
    start.inherit(built_project.checkpoint)
    newcomer = next(u for u in encoder.user[0].vocabulary if u not in last.encoder.user[0].known)
    items = pa.table(
        {
            "item_id": encoder.item[0].vocabulary,
            "length_words": [500.0] * len(encoder.item[0].vocabulary),
        }
    )

    def logits(checkpoint, user):
        user = checkpoint.encoder.one_user({"user_id": user, "tenure_days": 40.0, "shown_at": 0})
        rows = *checkpoint.encoder.items(items), *checkpoint.encoder.candidates({}, len(items))
        network, layout = checkpoint.objective.network, checkpoint.encoder.layout
        past = torch.ones(1, network.crosses.of_slate), torch.zeros(1, layout.recent, 2).int()
        inputs = [*map(torch.from_numpy, user), *past, torch.zeros(1, layout.recent, 2)]
        inputs += [torch.from_numpy(each[None]) for each in rows]
        return network(Inputs(*inputs, torch.ones(1, len(items), network.crosses.of_item)))

    for user in (last.encoder.user[0].vocabulary[0], newcomer):
        torch.testing.assert_close(logits(start, user), logits(last, user))
