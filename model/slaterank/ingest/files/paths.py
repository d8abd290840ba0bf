"""The files that a user's path, folder or glob stands for."""

import glob
from pathlib import Path

from slaterank.errors import SlaterankError


def find_files(root: Path, pattern: str) -> list[Path]:
    if files := matching_files(root, pattern):
        return files
    raise SlaterankError(f"No file matches {pattern}: check the path.")


def matching_files(root: Path, pattern: str) -> list[Path]:
    """A folder stands for all the files below it, less markers such as `_SUCCESS`."""
    base, rest = split_glob(root, pattern)
    names = glob.glob("/".join(rest), root_dir=root / base, recursive=True) if rest else [""]  # noqa: PTH207
    matches = [root / base / name for name in names]
    files = set(filter(Path.is_file, matches))
    for folder in filter(Path.is_dir, matches):
        for file in filter(Path.is_file, folder.rglob("*")):
            if not any(part[0] in "._" for part in file.relative_to(folder).parts):
                files.add(file)
    return sorted(files)


def split_glob(root: Path, pattern: str) -> tuple[Path, tuple[str, ...]]:
    """The longest start of the pattern that exists as it is written, and the parts after it.

    Only those parts are a glob, so `shop[1]/*.csv` reads the folder `shop[1]` if there is one.
    """
    path = Path(pattern).expanduser()
    base = next((start for start in (path, *path.parents) if (root / start).exists()), Path())
    return base, path.parts[len(base.parts) :]
