"""`slaterank setup`: brings a project of any earlier format up to this one."""

import hashlib
import io
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ruamel.yaml.error import YAMLError

from slaterank.config import load_serve
from slaterank.config.serve import Addresses
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.project.formats import FORMAT, generated_files, known_format
from slaterank.project.presets import round_trip_yaml
from slaterank.project.scaffold import settle
from slaterank.project.user_edits import merge
from slaterank.serving.torchserve.archive import upgrade_archive
from slaterank.store.feedback.migration import upgrade_log


def drop_link_outputs(project: Project) -> None:
    """Format 1 listed links to the user's files as outputs. Only the text of `dvc.lock` changes."""
    yaml, links = round_trip_yaml(), (".slaterank/code/", ".slaterank/inputs/")
    try:
        lock = yaml.load(_read(project.lock_file) or "") or {}
    except YAMLError:
        raise SlaterankError("dvc.lock is not valid YAML: delete it, and run this again.") from None
    outs = lock.get("stages", {}).get("ingest", {}).get("outs", [])
    if (own := [out for out in outs if not out["path"].startswith(links)]) != outs:
        lock["stages"]["ingest"]["outs"] = own
        yaml.indent(sequence=2, offset=0)  # as DVC writes it
        yaml.dump(lock, text := io.StringIO())
        _write(project.lock_file, text.getvalue())


def make_feedback_private(project: Project) -> None:
    for file in project.feedback.glob("log.sqlite*"):
        file.chmod(0o600)


def drop_old_snapshots(project: Project) -> None:
    """Format 1 kept these for one run of the service. Releases have taken their place."""
    shutil.rmtree(project.state / "versions", ignore_errors=True)


def upgrade_archives(project: Project) -> None:
    """Those that a TorchServe of the user's own may load. `deploy` upgrades its copy of others."""
    stores = {project.archive.parent, project.root / Addresses().model_store}
    with suppress(SlaterankError):
        if own := load_serve(project.params_file).torchserve:
            stores.add(project.root / own.model_store)
    for archive in (archive for store in stores for archive in store.glob("*.mar")):
        upgrade_archive(archive)


def upgrade_features(project: Project) -> None:
    if project.impressions.exists():
        from slaterank.store.format1 import upgrade_snapshot  # it loads what the stages do

        upgrade_snapshot(project)


# What migrates the things that a project stores. Every step runs at every `setup`, since git can
# bring new generated files to a machine that holds old data. So a step finds out for itself
# whether there is work to do, and leaves each thing either old or new, whenever it is killed.
STEPS: tuple[Callable[[Project], None], ...] = (
    drop_link_outputs,
    make_feedback_private,
    drop_old_snapshots,
    upgrade_archives,
    upgrade_log,
    upgrade_features,
)


def upgrade(project: Project, tell: Callable[[str], None]) -> None:
    """`dvc.yaml` holds the format's number, so it is written last."""
    number = known_format(project)
    old, new = generated_files(number), generated_files()
    names = sorted((old | new).keys() - {"dvc.yaml"})
    *others, pipeline = [
        _plan(project, name, old.get(name, ""), new.get(name), tell)
        for name in (*names, "dvc.yaml")
    ]
    for rewrite in others:
        rewrite()
    settle(project)
    for step in STEPS:
        step(project)
    pipeline()
    if number < FORMAT:
        tell(f"Upgraded the project from format {number} to {FORMAT}.")


def _plan(
    project: Project, name: str, old: str, new: str | None, tell: Callable[[str], None]
) -> Callable[[], None]:
    """The rewriting of one file. Its merge is done now, so that a refusal changes nothing."""
    path = project.root / name
    user = _read(path)
    if new is None:  # no longer generated: if edited, it is the user's now
        return path.unlink if user == old else lambda: None
    merged = new if user is None else merge(name, old, user, new)

    def rewrite() -> None:
        if merged == user:
            return
        if user not in (None, old):
            outcome = "Kept your edits of" if merged else "Redo your edits, which did not fit, of"
            tell(f"{outcome} {name}. Your version is now {_keep_copy(project, name)}.")
        _write(path, merged or new)

    return rewrite


def _keep_copy(project: Project, name: str) -> Path:
    """Named by its content, so that it replaces no other, and DVC takes it for no pipeline."""
    digest = hashlib.sha256((project.root / name).read_bytes()).hexdigest()[:8]
    copy = project.state / "replaced" / f"{name}.{digest}"
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.unlink(missing_ok=True)
    shutil.copy(project.root / name, copy)
    return copy.relative_to(project.root)


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else None


def _write(path: Path, text: str) -> None:
    """Whole or not at all. The file keeps its mode, and a link to it stays a link."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    with draft.open("w", encoding="utf-8", errors="surrogateescape") as file:
        if path.exists():
            shutil.copymode(path, draft)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
