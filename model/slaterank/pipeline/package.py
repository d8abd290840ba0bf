"""Stage `package`: the saved model and the handler, as one archive for TorchServe."""

from slaterank.config import Params
from slaterank.folder import Project
from slaterank.serving.torchserve.archive import build_archive


def run(project: Project, params: Params) -> None:
    build_archive(project.saved_model, project.handlers / "handler.py", project.archive)
