"""The files that a user's path, folder or glob stands for."""

import glob
import re
from pathlib import Path

from slaterank.errors import SlaterankError

MARKER = (
    r"(?i)[._][^=]*|~\$.*|.*(\.metadata|\.crc|_\$folder\$)|(.*[-_])?manifest(\.csv|\.json)?|"
    r"thumbs\.db|desktop\.ini"
)
TABLE_LOGS = {"_delta_log": "Delta", "metadata/*.metadata.json": "Iceberg", ".hoodie": "Hudi"}


def find_files(root: Path, pattern: str) -> list[Path]:
    if not (files := matching_files(root, pattern)):
        raise SlaterankError(f"No file matches {pattern}: check the path.")
    for folder in {
        above for near in {f.parent for f in files} for above in (near, *near.resolve().parents)
    }:
        for log in filter(lambda log: any(folder.glob(log)), TABLE_LOGS):
            raise SlaterankError(
                f"{pattern} is in a {TABLE_LOGS[log]} table (it has {log}), whose files also hold "
                "rows that were deleted: export the table to a folder of plain Parquet."
            )
    return files


def matching_files(root: Path, pattern: str) -> list[Path]:
    """A folder stands for all the files below it. A marker such as `_SUCCESS` must be named."""
    base, rest = split_glob(root, pattern)
    names = glob.glob("/".join(rest), root_dir=root / base, recursive=True) if rest else [""]  # noqa: PTH207
    matches = [root / base / name for name in names]
    files = {file for match in matches for file in (match, *match.rglob("*")) if file.is_file()}

    def is_marker(name: str) -> bool:
        return bool(re.fullmatch(MARKER, name)) and not any(r[0] == name[0] in "._" for r in rest)

    return sorted(f for f in files if not any(map(is_marker, f.relative_to(root / base).parts)))


def split_glob(root: Path, pattern: str) -> tuple[Path, tuple[str, ...]]:
    """The longest start of the pattern that exists as it is written, and the parts after it.

    Only those parts are a glob, so `shop[1]/*.csv` reads the folder `shop[1]` if there is one.
    """
    path = Path(pattern).expanduser()
    base = next((start for start in (path, *path.parents) if (root / start).exists()), Path())
    return base, path.parts[len(base.parts) :]
