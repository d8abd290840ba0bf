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
from slaterank.training.recipe import finish, train
from slaterank.training.records import CURVE
from slaterank.training.warm_start import keep_checkpoint, warm_start_folder


def run(project: Project, params: Params) -> None:
    device = chosen_device(params.model)
    if params.model.processes > 1 and not is_torchelastic_launched():
        with chdir(project.root):
            return torchrun(params.model.processes, "-m", "slaterank", "stage", "train")
    best, partners = (
        msgspec.json.decode((project.stage("tune") / f"{name}.json").read_bytes())
        for name in ("best", "partners")
    )
    data, last = Dataset.load(project.encoded), warm_start_folder(project, params.model)
    with join_cluster(device) as cluster:
        fitted, curve = train(data, params.model, [best, *partners], project.fits, last, cluster)
    if cluster.rank == 0:
        for stale in project.saved_model, project.checkpoint:
            shutil.rmtree(stale, ignore_errors=True)
        finish(fitted, data, params, project.saved_model).twin.save(project.checkpoint)
        (project.stage("train") / CURVE).write_bytes(msgspec.json.encode(curve))
        keep_checkpoint(project, fitted.save)
    return None
