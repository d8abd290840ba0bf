"""Stage `links`: fixed paths through which `dvc.yaml` reaches slaterank's code and the user's data.

DVC watches only paths that are written out in `dvc.yaml`. The code lies wherever it was installed,
and the logs are whatever `params.yaml` names, so symbolic links under `.slaterank/` stand for both.
A `.dvcignore` beside the links narrows each to the files that count.

A link is only ever a dependency. DVC removes outputs, and changes the mode of what lies behind one.
"""

import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import get_args

from slaterank.config import Params
from slaterank.config.data import Data, Table
from slaterank.folder import Project
from slaterank.ingest.files.paths import matching_files, split_glob
from slaterank.project.wiring.sources import PACKAGE, sources
from slaterank.store.feedback.database import URL_VARIABLE, postgresql_marker

JOURNALS = "*-journal"  # SQLite's, which change when the feedback does not


def run(project: Project, params: Params) -> None:
    link_inputs(project, params.data)
    _marker(project).write_text("The links are made. Without this file, DVC makes them again.\n")


def expire_broken_links(project: Project) -> None:
    """DVC starts no stage whose dependency is missing: have it run `links` again first."""
    links = (project.state / "inputs" / name for name in (*get_args(Table), "feedback"))
    if not all(map(Path.exists, links)):
        _marker(project).unlink(missing_ok=True)


def link_command(project: Project) -> None:
    _link(project.state / "bin" / "slaterank", Path(sysconfig.get_path("scripts"), "slaterank"))


def link_code(project: Project, stages: Iterable[str]) -> None:
    """A stage gains an import only by a change to one of its files, which reruns it and this."""
    code, rules = project.state / "code", []
    for stage in stages:
        _link(code / stage, PACKAGE)
        rules += [rule for path in sources(stage) for rule in _show_only(stage, path.parts)]
    _write_rules(code, rules)


def link_backbone(project: Project, name: str = "") -> None:
    """To the file of a team's own, which may lie in the project's folder. Ours are in the code.

    With no name, a link that holds stays as it is.
    """
    module, spec = name.partition(":")[0] if ":" in name else name.rpartition(".")[0], None
    with suppress(ImportError):
        spec = importlib.util.find_spec(module) if module else None
    target = (
        Path(spec.origin) if spec and spec.origin else PACKAGE / "errors.py"
    )  # any that is not empty
    if name or not (project.state / "backbone").exists():
        _link(project.state / "backbone", target)


def link_inputs(project: Project, data: Data) -> None:
    """Links are relative where `params.yaml` is, so they hold when a project is moved or copied."""
    inputs, rules = project.state / "inputs", [f"/feedback/{JOURNALS}", ".dvcignore"]
    inputs.mkdir(parents=True, exist_ok=True)
    home = Path(os.path.relpath(project.home.root.resolve(), inputs.resolve()))
    project.feedback.mkdir(exist_ok=True)
    if not (ignore := project.feedback / ".gitignore").exists():  # DVC warns of an empty folder
        ignore.write_text("*\n")
    if os.environ.get(URL_VARIABLE) or postgresql_marker(project).exists():
        _link_to_ever_changing(project, inputs / "feedback")
    else:
        _link(inputs / "feedback", home / project.feedback.name)
    for table in get_args(Table):
        if not (pattern := getattr(data, table)):
            _remove(inputs / table)
            (inputs / table).write_text(f"data.{table} is not set\n")
        elif _is_watchable(project.home.root, pattern):
            base, rest = split_glob(project.home.root, pattern)
            _link(inputs / table, home / base)
            rules = _show_only(table, rest) + rules
        else:
            _link_to_ever_changing(project, inputs / table)
    _write_rules(inputs, rules)


def _marker(project: Project) -> Path:
    return project.state / "linked"


def _is_watchable(root: Path, pattern: str) -> bool:
    """DVC's walk enters neither a linked folder nor a DVC project, not even its own."""
    base, files = root / split_glob(root, pattern)[0], matching_files(root, pattern)
    folders = {base / folder for file in files for folder in file.relative_to(base).parents}
    closed = any((f / ".dvc").exists() or (f != base and f.is_symlink()) for f in folders)
    return bool(files) and not closed


def _link_to_ever_changing(project: Project, link: Path) -> None:
    """`dvc.lock` changes as DVC writes this link's hash into it, so `watch` runs every time."""
    project.lock_file.touch()
    _link(link, Path(os.path.relpath(project.lock_file.resolve(), link.parent.resolve())))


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
    path.parent.mkdir(parents=True, exist_ok=True)
    if not (path.is_symlink() and path.readlink() == target):
        _remove(path)
        path.symlink_to(target)


def _remove(path: Path) -> None:
    """A folder in a link's place is what a copy that follows links has left."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
