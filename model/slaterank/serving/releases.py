"""Releases: archives with the features that they were deployed with, out of DVC's reach.

One small record says which is live. Replacing it is the only step that changes anything: whatever
is killed before it has changed nothing, and whatever is killed after it is finished by others.
"""

import hashlib
import os
import shutil
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.ranking.arms import Experiment
from slaterank.serving.torchserve.archive import upgrade_archive

FORMAT = 1

Verdict = Literal["refused", "rolled back", "stopped"]


@dataclass(frozen=True)
class Release:
    """A folder that is laid out like a project, and never changes."""

    folder: Path

    @property
    def version(self) -> str:
        return version_of(self.folder.name)

    @property
    def archive(self) -> Path:
        return Project(self.folder).archive

    @cached_property
    def digest(self) -> str:
        return digest(self.archive)


class Record(msgspec.Struct, frozen=True):
    format: int = FORMAT
    live: str | None = None  # the name of a release's folder
    previous: str | None = None
    out: dict[str, Verdict] = {}  # the versions of models that stay out, and why
    deployed: list[str] = []  # the digests of archives that have been live
    experiment: Experiment | None = None  # the one that runs, or else the last

    @property
    def running(self) -> Experiment | None:
        return self.experiment if self.experiment and not self.experiment.ended else None

    @property
    def kept(self) -> set[str]:
        names = self.live, self.previous, self.running and self.running.treatment
        return {name for name in names if isinstance(name, str)}

    def with_experiment(self, **changes: Any) -> Record:
        assert self.experiment
        return replace(self, experiment=replace(self.experiment, **changes))

    def with_live(self, release: Release) -> Record:
        """New features for the live model do not push out the model before it."""
        same_model = self.live and version_of(self.live) == release.version
        return Record(
            live=release.folder.name,
            previous=self.previous if same_model else self.live,
            out={version: why for version, why in self.out.items() if version != release.version},
            deployed=[*dict.fromkeys([*self.deployed, release.digest])],
            experiment=self.experiment,
        )

    def with_out(self, version: str, why: Verdict) -> Record:
        return replace(self, out={**self.out, version: why})


@dataclass(frozen=True)
class Releases:
    project: Project

    @property
    def folder(self) -> Path:
        return self.project.state / "releases"

    @property
    def live(self) -> Release | None:
        return self._named(self.read().live)

    @property
    def previous(self) -> Release | None:
        return self._named(self.read().previous)

    @property
    def featured(self) -> Release | None:
        """The one whose features Redis is to hold."""
        record = self.read()
        return self._named(record.running.features if record.running else record.live)

    @property
    def stamp(self) -> tuple[int, int]:
        """It changes with the record."""
        status = self._file.stat() if self._file.exists() else None
        return (status.st_ino, status.st_mtime_ns) if status else (0, 0)

    def read(self) -> Record:
        if not self._file.exists():
            return Record()
        values = msgspec.json.decode(self._file.read_bytes())
        if values["format"] != FORMAT:
            raise SlaterankError(f"{self._file} has format {values['format']}: upgrade slaterank.")
        return msgspec.convert(values, Record)

    def write(self, record: Record) -> None:
        """All that the record names is on the disk before the record is."""
        draft = self._file.with_suffix(".new")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
        new = [self.folder / name for name in record.kept - self.read().kept]
        for path in [
            *(path for folder in new for path in folder.rglob("*")),
            *new,
            draft,
            self.folder,
        ]:
            _sync(path)
        draft.replace(self._file)
        _sync(self.folder)

    def begin(self, archive: Path, version: str) -> Release:
        """A folder with a copy of the archive. It is no release until the record names it."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        release = Release(self.folder / f"{version}-{uuid.uuid4().hex[:8]}")
        release.archive.parent.mkdir(parents=True)
        shutil.copyfile(archive, release.archive)
        upgrade_archive(release.archive)
        return release

    def prune(self) -> None:
        record = self.read()
        for path in self.folder.glob("*/"):
            if path.name not in record.kept:
                shutil.rmtree(path)

    @property
    def _file(self) -> Path:
        return self.folder / "record.json"

    def _named(self, name: str | None) -> Release | None:
        return Release(self.folder / name) if name else None


def version_of(release: str) -> str:
    return release.rpartition("-")[0]


def digest(archive: Path) -> str:
    """Unlike a model's version, it also tells handlers apart."""
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
