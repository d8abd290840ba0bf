"""Fixed paths through which `dvc.yaml` reaches slaterank's code and the user's logs.

DVC watches only paths that are written out in `dvc.yaml`. The code lies wherever it was installed,
and the logs are whatever `params.yaml` names, so symbolic links under `.slaterank/` stand for both.
A `.dvcignore` beside the links narrows each to the files that count.
"""

import os
import shutil
import sysconfig
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import get_args

from slaterank.config.data import Data, Table
from slaterank.data.files import find_files
from slaterank.pipeline.sources import PACKAGE, sources
from slaterank.project import Project


def link_command(project: Project) -> None:
    _link(project.state / "bin" / "slaterank", Path(sysconfig.get_path("scripts"), "slaterank"))


def link_code(project: Project, stages: Iterable[str]) -> None:
    """A stage gains an import only by a change to one of its files, which reruns it and this."""
    code, rules = project.state / "code", []
    for stage in stages:
        _link(code / stage, PACKAGE)
        rules += [rule for path in sources(stage) for rule in _show_only(stage, path.parts)]
    _write_rules(code, rules)


def link_inputs(project: Project, data: Data) -> None:
    inputs, rules = project.state / "inputs", ["/feedback/*-journal", ".dvcignore"]
    project.feedback.mkdir(exist_ok=True)
    (project.feedback / ".gitignore").write_text("*\n")  # DVC warns of an empty folder
    _link(inputs / "feedback", project.feedback)
    for table in get_args(Table):
        if pattern := getattr(data, table):
            base, rest = _split_glob(project.root / Path(pattern).expanduser())
            watchable = _is_watchable(base, find_files(project.root, pattern))
            _link(inputs / table, base if watchable else _ever_changing(project))
            rules = _show_only(table, rest) + rules
        else:
            _remove(inputs / table)
            (inputs / table).write_text(f"data.{table} is not set\n")
    _write_rules(inputs, rules)


def _split_glob(pattern: Path) -> tuple[Path, tuple[str, ...]]:
    """The longest part of the path that exists as it is written, and the parts after it."""
    base = next(path for path in (pattern, *pattern.parents) if path.exists())
    return base, pattern.parts[len(base.parts) :]


def _is_watchable(base: Path, files: list[Path]) -> bool:
    """DVC's walk enters neither a linked folder nor a DVC project, not even its own."""
    folders = {base / folder for file in files for folder in file.relative_to(base).parents}
    return not any((f / ".dvc").exists() or (f != base and f.is_symlink()) for f in folders)


def _ever_changing(project: Project) -> Path:
    """`dvc.lock` changes as DVC writes this link's hash into it, so `ingest` runs every time."""
    lock = project.root / "dvc.lock"
    lock.touch()
    return lock


def _show_only(link: str, parts: tuple[str, ...]) -> list[str]:
    """Ignore rules that let DVC descend only along a path or glob. Past `**` it sees everything."""
    folder, rules = f"/{link}", []
    for part in takewhile(lambda part: part != "**", parts):
        rules += [f"{folder}/*", f"!{folder}/{part}"]
        folder += f"/{part}"
    return rules


def _write_rules(folder: Path, rules: list[str]) -> None:
    """Each rule once: a repeated `folder/*` would hide what the rules before it have shown."""
    lines = "".join(f"{rule}\n" for rule in dict.fromkeys(rules))
    (folder / ".dvcignore").write_text(lines, encoding="utf-8")


def _link(path: Path, target: Path) -> None:
    """Relative, so that a copy of the project watches its own files and not the original's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    way = Path(os.path.relpath(target.parent.resolve() / target.name, path.parent.resolve()))
    if not (path.is_symlink() and path.readlink() == way):
        _remove(path)
        path.symlink_to(way)


def _remove(path: Path) -> None:
    """A folder in a link's place is what a copy that follows links has left."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
