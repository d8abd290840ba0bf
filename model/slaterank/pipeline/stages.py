"""The stages of `dvc.yaml`, in order. Each is the function `run` in the module of its name."""

import importlib
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from slaterank.project import Project

if TYPE_CHECKING:
    from slaterank.config import Params


class Stage(StrEnum):
    INGEST = auto()
    VALIDATE = auto()
    FEATURES = auto()
    DATASET = auto()
    TUNE = auto()
    TRAIN = auto()
    EVALUATE = auto()
    PACKAGE = auto()

    def run(self, project: Project, params: "Params") -> None:
        from slaterank.pipeline.links import link_code, link_inputs

        link_code(project, Stage)
        project.stage(self).mkdir(parents=True, exist_ok=True)
        importlib.import_module(f"slaterank.pipeline.{self}").run(project, params)
        if self is Stage.INGEST:
            link_inputs(project, params.data)
