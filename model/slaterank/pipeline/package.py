"""Stage `package`: the saved model and the handler, as one archive for TorchServe."""

from slaterank.config import Params
from slaterank.deploy.archive import build_archive
from slaterank.project import Project


def run(project: Project, params: Params) -> None:
    build_archive(project.saved_model, project.handlers / "handler.py", project.archive)
