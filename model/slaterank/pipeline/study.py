"""`slaterank study`: the paper's offline experiments, on any project."""

from typing import get_args

from rich.table import Table

from slaterank.config import Params
from slaterank.config.model import Model
from slaterank.errors import SlaterankError
from slaterank.evaluation.study_page import write_study
from slaterank.project import Project
from slaterank.training.study import Plan, run_study
from slaterank.training.tuning import Job


def run(project: Project, params: Params, plan: Plan) -> Table:
    if not project.encoded.is_dir():
        raise SlaterankError("There is no training set yet: run `dvc repro dataset`.")
    _check_names(plan)
    job = Job(project.encoded, params.model)
    arms = list(run_study(job, plan, project.stage("study")))
    kinds = {name: task.kind for name, task in params.tasks.items()}
    return write_study(arms, kinds, project.reports, simulated=params.data.reader == "news")


def _check_names(plan: Plan) -> None:
    """Before hours of training, not after."""
    named = {
        "method": plan.methods,
        "backbone": plan.backbones,
        "slate_encoder": plan.slate_encoders,
    }
    for key, names in named.items():
        known = get_args(Model.model_fields[key].annotation)
        if unknown := [name for name in names if name not in known]:
            raise SlaterankError(f"`{unknown[0]}` is no {key}: choose from {', '.join(known)}.")
