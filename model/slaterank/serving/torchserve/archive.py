"""Building the archive that TorchServe loads."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from slaterank.errors import SlaterankError
from slaterank.training.manifest import MANIFEST, MODEL_FOLDER

NAME = "slaterank"
ARCHIVER = "from model_archiver.model_packaging import generate_model_archive as run; run()"


def build_archive(saved_model: Path, handler: Path, archive: Path) -> None:
    """Write the archive whole or not at all. The same inputs give the same bytes."""
    if not handler.is_file():
        raise SlaterankError(f"There is no {handler}: copy it from a new `slaterank init` folder.")
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".package-", dir=archive.parent) as folder:
        work = Path(folder).resolve()
        shutil.copytree(saved_model, work / "extra" / MODEL_FOLDER)
        shutil.copy(handler, work / "handler.py")
        _run_archiver(work, json.loads((saved_model / MANIFEST).read_bytes())["version"])
        _zip_without_times(work / "out" / NAME, work / archive.name)
        (work / archive.name).replace(archive)


def upgrade_archive(archive: Path) -> None:
    """Point the handler of a format 1 archive at today's worker. The model stays as it is."""
    old, new = b"slaterank.deploy.workers", b"slaterank.serving.torchserve.workers"
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(archive) as zipped:
        if old in (handler := zipped.read("handler.py")):
            with tempfile.TemporaryDirectory(prefix=".package-", dir=archive.parent) as folder:
                files, draft = Path(folder, "files"), Path(folder, archive.name)
                zipped.extractall(files)
                (files / "handler.py").write_bytes(handler.replace(old, new))
                _zip_without_times(files, draft)
                draft.replace(archive)


def _run_archiver(work: Path, version: str) -> None:
    """It globs its paths and clears `$TMPDIR/NAME`, so it gets plain names and its own folder."""
    (work / "out").mkdir()
    command = [sys.executable, "-c", ARCHIVER, f"--model-name={NAME}"]
    command += [f"--version={version}", "--handler=handler.py", "--extra-files=extra"]
    command += ["--export-path=out", "--archive-format=no-archive"]
    subprocess.run(command, cwd=work, env={**os.environ, "TMPDIR": str(work)}, check=True)


def _zip_without_times(folder: Path, archive: Path) -> None:
    manifest = folder / "MAR-INF" / "MANIFEST.json"
    fields = json.loads(manifest.read_bytes())
    manifest.write_text(json.dumps({**fields, "createdOn": "01/01/1980 00:00:00"}, indent=2))
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            zipped.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)
