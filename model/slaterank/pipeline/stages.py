"""The stages of `dvc.yaml`, in order. Each is the function `run` in the module of its name."""

import importlib
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from slaterank.project import Project

if TYPE_CHECKING:
    from slaterank.config import Params


class Stage(StrEnum):
    LINKS = auto()
    WATCH = auto()
    INGEST = auto()
    VALIDATE = auto()
    FEATURES = auto()
    DATASET = auto()
    TUNE = auto()
    TRAIN = auto()
    EVALUATE = auto()
    PACKAGE = auto()

    def run(self, project: Project, params: "Params") -> None:
        from slaterank.pipeline.links import link_code

        link_code(project, WORKING)
        if self in WORKING:
            project.stage(self).mkdir(parents=True, exist_ok=True)
        importlib.import_module(f"slaterank.pipeline.{self}").run(project, params)


# The stages that have a folder under `artifacts/`, and rerun when their code changes.
WORKING = [stage for stage in Stage if stage not in (Stage.LINKS, Stage.WATCH)]
