"""A project's format: which release's generated files it holds.

`templates/formats/N.yaml` keeps those of each earlier format, so that an upgrade can tell the
user's edits from ours. `scripts/new_format.py` adds one.
"""

import re
from pathlib import Path

from ruamel.yaml import YAML

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.project.presets import ROOT_PROJECT, TEMPLATES

FOLDERS = ("feature_repo", "handlers")
IGNORE_LISTS = (".gitignore", ".dvcignore")
NUMBER = re.compile(rb"(?<=slaterank_format: )\d+")


def format_of(project: Project) -> int:
    """The number is in `dvc.yaml`, so that it travels with the files through git."""
    pipeline = project.pipeline_file
    text = pipeline.read_bytes() if pipeline.is_file() else b""
    if b"slaterank" not in text:
        raise SlaterankError(
            "There is no dvc.yaml of slaterank's here: go to a project, or run `slaterank init`."
        )
    return int(found[0]) if (found := NUMBER.search(text)) else 1


FORMAT = format_of(Project(ROOT_PROJECT))


def known_format(project: Project) -> int:
    if (number := format_of(project)) > FORMAT:
        raise SlaterankError(
            f"This project has format {number}, and this slaterank reads up to {FORMAT}: "
            "upgrade slaterank."
        )
    return number


def check_upgraded(project: Project) -> None:
    if known_format(project) < FORMAT:
        raise SlaterankError("An earlier slaterank made this project: run `slaterank setup` in it.")


def generated_files(number: int = FORMAT) -> dict[str, str]:
    """The text of each file that a format generates, by its path in a project."""
    if number < FORMAT:
        return dict(YAML(typ="safe").load(record_of(number)))
    inside = (path for name in FOLDERS for path in sorted((ROOT_PROJECT / name).rglob("*")))
    files = [*(ROOT_PROJECT / name for name in ("dvc.yaml", *IGNORE_LISTS)), *inside]
    return {
        file.relative_to(ROOT_PROJECT).as_posix(): file.read_text(encoding="utf-8")
        for file in files
        if file.is_file() and file.parent.name != "__pycache__"
    }


def record_of(number: int) -> Path:
    return TEMPLATES / "formats" / f"{number}.yaml"
