"""The stages of `dvc.yaml` that do the work, in order.

Each is the function `run` in the module of its name, and has a folder under `artifacts/`.
"""

import importlib
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from slaterank.folder import Project

if TYPE_CHECKING:
    from slaterank.config import Params


class Stage(StrEnum):
    INGEST = auto()
    VALIDATE = auto()
    FEATURES = auto()
    DATASET = auto()
    TUNE = auto()
    TRAIN = auto()
    RIVALS = auto()
    EVALUATE = auto()
    PACKAGE = auto()

    def run(self, project: Project, params: Params) -> None:
        project.stage(self).mkdir(parents=True, exist_ok=True)
        importlib.import_module(f"slaterank.pipeline.{self}").run(project, params)
