"""Going on from the last model."""

import shutil
from collections.abc import Callable
from pathlib import Path

from slaterank.config.model import Model
from slaterank.folder import Project


def warm_start_folder(project: Project, model: Model) -> Path | None:
    """The checkpoint to start from, if one is wanted and there is one."""
    kept = project.home.last_checkpoint / "checkpoint"
    return kept if model.warm_start and kept.is_dir() else None


def keep_checkpoint(project: Project, save: Callable[[Path], None]) -> None:
    """It appears whole or not at all."""
    kept, draft = project.last_checkpoint / "checkpoint", project.last_checkpoint / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    save(draft)
    shutil.rmtree(kept, ignore_errors=True)
    draft.rename(kept)
