"""MovieLens-1M, by GroupLens Research (Harper and Konstan, 2015), as raw tables."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from slaterank.config.data import TABLES, Table
from slaterank.errors import SlaterankError
from slaterank.ingest.files.formats import Part, batches
from slaterank.ingest.files.text import open_text
from slaterank.ingest.raw_tables import Tables

URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"  # as GroupLens publishes it beside the zip

FILES = dict(zip(TABLES, ("ratings.dat", "users.dat", "movies.dat"), strict=False))
NAMES = {
    "impressions": ["user_id", "item_id", "rating", "shown_at"],
    "users": ["user_id", "gender", "age", "occupation", "zip"],
    "items": ["item_id", "title", "genres"],
}
DERIVED = {
    "users": [("zip_region", "cells[5][:2]")],
    "items": [("year", r"regexp_extract(cells[2], '\((\d{4})\)\s*$', 1)")],
}


def movielens_tables(db: duckdb.DuckDBPyConnection, source: Path, scratch: Path) -> Tables:
    """`source` is the zip, the folder inside it, or the folder that it was unpacked into."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            held = [name for name in archive.namelist() if Path(name).name in FILES.values()]
            archive.extractall(scratch, held)
    folder = scratch if source.is_file() else source
    paths = {t: min(folder.rglob(name), default=None) for t, name in FILES.items()}
    found = {table: _parts(db, table, path) for table, path in paths.items() if path}
    if len(found) < len(FILES):
        raise SlaterankError(
            f"{source} does not hold {', '.join(FILES.values())}: "
            "set `data.impressions` to the MovieLens-1M folder or zip."
        )
    return found


def download(target: Path, url: str = URL, md5: str = MD5) -> Path:
    """Fetch the zip unless a sound copy is already there."""
    import pooch

    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", target.name, target.parent))
    except (OSError, ValueError) as error:
        remedy = "fetch it yourself and set `data.impressions` to its path"
        raise SlaterankError(f"{url} cannot be downloaded ({error}): {remedy}.") from None


def _parts(db: duckdb.DuckDBPyConnection, table: Table, path: Path) -> Iterator[Part]:
    columns = [(name, f"cells[{n}]") for n, name in enumerate(NAMES[table], 1)]
    with open_text(path, "latin-1") as stream:
        for rows in batches(db, enumerate((line.strip().split("::") for line in stream), 1)):
            yield Part(path, rows, columns + DERIVED.get(table, []), "line")
