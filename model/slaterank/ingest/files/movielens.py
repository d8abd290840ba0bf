"""MovieLens-1M, by GroupLens Research (Harper and Konstan, 2015), as raw tables."""

import hashlib
import http.client
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from slaterank.config.data import Format, Table
from slaterank.errors import SlaterankError
from slaterank.ingest.files.formats import Part, plain_copy
from slaterank.ingest.raw_tables import Tables

URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"  # as GroupLens publishes it beside the zip
TIMEOUT_S = 60

FILES: dict[Table, str] = {
    "impressions": "ratings.dat",
    "users": "users.dat",
    "items": "movies.dat",
}
COLUMNS = {
    "ratings.dat": {
        "user_id": "cells[1]",
        "item_id": "cells[2]",
        "rating": "cells[3]",
        "shown_at": "cells[4]",
    },
    "users.dat": {
        "user_id": "cells[1]",
        "gender": "cells[2]",
        "age": "cells[3]",
        "occupation": "cells[4]",
        "zip": "cells[5]",
        "zip_region": "cells[5][:2]",
    },
    "movies.dat": {
        "item_id": "cells[1]",
        "genres": "to_json(split(cells[3], '|'))::VARCHAR",
        "year": r"regexp_extract(cells[2], '\((\d{4})\)\s*$', 1)",
    },
}


def movielens_tables(db: duckdb.DuckDBPyConnection, source: Path, scratch: Path) -> Tables:
    """`source` is the zip, the folder inside it, or the folder that it was unpacked into."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            held = [name for name in archive.namelist() if Path(name).name in COLUMNS]
            archive.extractall(scratch, held)
    folder = scratch if source.is_file() else source
    paths = {t: min(folder.rglob(name), default=None) for t, name in FILES.items()}
    found = {table: _parts(db, path) for table, path in paths.items() if path}
    if len(found) < len(FILES):
        raise SlaterankError(
            f"{source} does not hold {', '.join(COLUMNS)}: "
            "set `data.impressions` to the MovieLens-1M folder or zip."
        )
    return found


def download(target: Path, url: str = URL, md5: str = MD5) -> Path:
    """Fetch the zip unless a sound copy is already there."""
    if target.exists() and _digest(target.read_bytes()) == md5:
        return target
    remedy = "fetch it yourself and set `data.impressions` to its path"
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_S) as response:
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise SlaterankError(f"{url} cannot be downloaded ({error}): {remedy}.") from None
    if _digest(content) != md5:
        raise SlaterankError(f"{url} does not have its published checksum: {remedy}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    return target


def _digest(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def _parts(db: duckdb.DuckDBPyConnection, path: Path) -> Iterator[Part]:
    with plain_copy(db, path, Format(encoding="latin-1")) as copy:
        lines = f"""read_csv({copy}, columns = {{line: VARCHAR}}, auto_detect = false,
            header = false, delim = '\t', quote = '', hive_partitioning = false)"""
        relation = f"(SELECT split(line, '::') AS cells FROM {lines})"
        yield Part(path, relation, list(COLUMNS[path.name].items()))
