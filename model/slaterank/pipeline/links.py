"""Fixed paths through which `dvc.yaml` reaches slaterank's code and the user's logs.

DVC watches only paths that are written out in `dvc.yaml`. The code lies wherever it was installed,
and the logs are whatever `params.yaml` names, so symbolic links under `.slaterank/` stand for both.
"""

import glob
import os
import shutil
import sysconfig
from itertools import takewhile
from pathlib import Path
from typing import get_args

import slaterank
from slaterank.config.data import Data, Table
from slaterank.project import Project

# The other stages list their code in `dvc.yaml`. A test holds both to the real imports.
INGEST_CODE = (
    "columns.py",
    "config",
    "data",
    "database.py",
    "errors.py",
    "pipeline/ingest.py",
    "project.py",
)


def link_code(project: Project) -> None:
    command = Path(sysconfig.get_path("scripts"), "slaterank")
    _link(project.state / "bin" / "slaterank", command)
    _link(project.state / "code", Path(slaterank.__file__).parent)


def link_inputs(project: Project, data: Data) -> None:
    """Link all that `ingest` reads, and hide from DVC the neighbours that a glob does not match."""
    link_code(project)
    inputs = project.state / "inputs"
    _link(inputs / "code", project.state / "code")
    project.feedback.mkdir(exist_ok=True)
    (project.feedback / ".gitignore").write_text("*\n")
    _link(inputs / "feedback", project.feedback)

    hidden = [rule for path in INGEST_CODE for rule in _hide_unmatched("/code", Path(path).parts)]
    for table in get_args(Table):
        if pattern := getattr(data, table):
            base, rest = _split_glob(project.root / Path(pattern).expanduser())
            _link(inputs / table, base if _is_watchable(base, rest) else _ever_changing(project))
            hidden += _hide_unmatched(f"/{table}", rest)
        else:
            _remove(inputs / table)
            (inputs / table).write_text(f"data.{table} is not set\n")
    rules = dict.fromkeys([*hidden, ".dvcignore"])  # a repeated rule would undo those before it
    (inputs / ".dvcignore").write_text("\n".join(rules) + "\n", encoding="utf-8")


def _split_glob(pattern: Path) -> tuple[Path, tuple[str, ...]]:
    """The longest part of the path that exists as it is written, and the parts after it."""
    base = next(path for path in (pattern, *pattern.parents) if path.exists())
    return base, pattern.parts[len(base.parts) :]


def _hide_unmatched(folder: str, parts: tuple[str, ...]) -> list[str]:
    """Ignore rules that let DVC descend only where the glob does. Past `**` it sees everything."""
    rules = []
    for part in takewhile(lambda part: part != "**", parts):
        rules += [f"{folder}/*", f"!{folder}/{part}"]
        folder += f"/{part}"
    return rules


def _is_watchable(base: Path, parts: tuple[str, ...]) -> bool:
    """DVC's walk enters neither a linked folder nor a DVC project, not even its own."""
    matches = glob.glob("/".join(parts or ["**"]), root_dir=base, recursive=True)  # noqa: PTH207
    folders = {base / folder for match in matches for folder in Path(match).parents}
    return not any((f / ".dvc").exists() or (f != base and f.is_symlink()) for f in folders)


def _ever_changing(project: Project) -> Path:
    """`dvc.lock` changes as DVC writes this link's hash into it, so `ingest` runs every time."""
    lock = project.root / "dvc.lock"
    lock.touch()
    return lock


def _link(path: Path, target: Path) -> None:
    """Relative, so that a copy of the project watches its own files and not the original's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(path)
    path.symlink_to(os.path.relpath(target.parent.resolve() / target.name, path.parent.resolve()))


def _remove(path: Path) -> None:
    """A folder in a link's place is what a copy that follows links has left."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
