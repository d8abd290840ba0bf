"""The `tune` stage: choose the settings that `train` uses."""

import msgspec

from slaterank.config import Params
from slaterank.folder import Project
from slaterank.training.checkpoint import saved_settings
from slaterank.training.progress import show_trial
from slaterank.training.search_space import tuned_values
from slaterank.training.tuning import Job, best_settings, tune
from slaterank.training.warm_start import warm_start_folder


def run(project: Project, params: Params) -> None:
    folder = project.stage("tune")
    (folder / "study").mkdir(exist_ok=True)
    (folder / "study" / ".keep").touch()  # DVC warns of an empty output
    last = warm_start_folder(project, params.model)
    if last and params.tune.trials:
        trials, best = [], tuned_values(saved_settings(last))
    else:
        trials = tune(Job(project.encoded, params.model), params.tune, folder / "study", show_trial)
        best = best_settings(trials)
    (folder / "trials.json").write_bytes(msgspec.json.encode(trials))
    (folder / "best.json").write_bytes(msgspec.json.format(msgspec.json.encode(best)))
