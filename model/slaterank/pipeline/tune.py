"""The `tune` stage: choose the settings that `train` uses."""

import shutil

import msgspec

from slaterank.config import Params
from slaterank.folder import Project
from slaterank.training.checkpoint import member_folders, saved_settings
from slaterank.training.choosing import Choice, choose
from slaterank.training.search_space import tuned_values
from slaterank.training.tuning import Job
from slaterank.training.warm_start import warm_start_folder


def run(project: Project, params: Params) -> None:
    folder = project.stage("tune")
    shutil.rmtree(project.fits, ignore_errors=True)
    for kept in (folder / "study", project.fits):
        kept.mkdir(exist_ok=True)
        (kept / ".keep").touch()  # DVC warns of an empty output
    last = warm_start_folder(project, params.model)
    if last and params.tune.trials != 0:
        choice = Choice([], [tuned_values(saved_settings(own)) for own in member_folders(last)])
    else:
        job = Job(project.encoded, params.model)
        choice = choose(job, params.tune, folder / "study", project.fits)
    best, *partners = choice.settings
    rivals = params.tune.model_dump(include={"rival_trials", "rival_rows"})
    files = {"trials": choice.trials, "best": best, "partners": partners, "rivals": rivals}
    for name, found in files.items():
        (folder / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(found)))
