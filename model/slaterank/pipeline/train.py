"""The `train` stage: fit the model with the tuned settings, and save its inference path."""

import shutil
from contextlib import chdir

import msgspec
from torch.distributed import is_torchelastic_launched

from slaterank.config import Params
from slaterank.folder import Project
from slaterank.training.cluster import join_cluster, torchrun
from slaterank.training.dataset import Dataset
from slaterank.training.hardware import chosen_device
from slaterank.training.recipe import save_for_serving, train
from slaterank.training.warm_start import keep_checkpoint, warm_start_folder


def run(project: Project, params: Params) -> None:
    device = chosen_device(params.model)
    if params.model.processes > 1 and not is_torchelastic_launched():
        with chdir(project.root):
            return torchrun(params.model.processes, "-m", "slaterank", "stage", "train")
    best = msgspec.json.decode((project.stage("tune") / "best.json").read_bytes())
    data, model = Dataset.load(project.encoded), params.model.model_copy(update=best)
    last = warm_start_folder(project, model)
    with join_cluster(device) as cluster:
        checkpoint, curve = train(data, model, last, cluster)
    if cluster.rank == 0:
        checkpoint.save(project.checkpoint)
        shutil.rmtree(project.saved_model, ignore_errors=True)
        save_for_serving(checkpoint, data, params.as_schema, project.saved_model)
        (project.stage("train") / "curve.json").write_bytes(msgspec.json.encode(curve))
        keep_checkpoint(project)
    return None
