"""Text files: where their table starts, and on which line each of its rows lies."""

import csv
import gzip
import json
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from slaterank.config.data import Format
from slaterank.errors import SlaterankError

DELIMITERS = ",;\t|"
UTF8_MARK_MISREAD = "\ufeff".encode().decode("latin-1")
HEAD_LINES = 50
MAX_LINE_BYTES = 8_000_000

csv.field_size_limit(MAX_LINE_BYTES)


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: int  # the last line that it takes, from 1


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as stream:
            if stream.read(3) == UTF8_MARK_MISREAD:
                raise SlaterankError(
                    f"{path} is marked as UTF-8, and `data.format.encoding` is {encoding}: save "
                    "all the files in one encoding."
                )
            stream.seek(0)
            if stream.read(1) != "\ufeff":
                stream.seek(0)
            yield stream
    except UnicodeError:
        raise SlaterankError(
            f"{path} is not {encoding} text: set `data.format.encoding` to its encoding, "
            "such as cp1252 or utf-16 (for `init`, with `--set`)."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error, csv.Error) as error:
        raise SlaterankError(f"{path} cannot be read ({error}): export it again.") from None


def find_header(path: Path, form: Format) -> Header | None:
    """The first row that is about as full as the fullest, which a title is not."""
    with open_text(path, form.encoding) as stream:
        lines = list(islice(stream, HEAD_LINES))
        delimiter = max(form.delimiter or DELIMITERS, key=lambda mark: _fit(lines, mark))
        rows = [(line, cells) for line, cells in _rows(lines, delimiter) if _filled(cells)]
    fullest = max((_filled(cells) for _, cells in rows), default=0)
    for line, cells in rows:
        if _filled(cells) > fullest * 0.6:
            return Header([cell.strip() for cell in cells], delimiter, line)
    return None


def line_numbers(path: Path, form: Format, rows: Collection[int]) -> dict[int, int]:
    """The lines on which these rows of data start. Reading the file again keeps loading fast."""
    header = None if suffix(path) in (".jsonl", ".ndjson") else find_header(path, form)
    with open_text(path, form.encoding) as stream:
        if header:
            starts = _row_starts(stream, header)
        else:
            starts = (number for number, line in enumerate(stream, 1) if line.strip())
        return {row: at for row, at in enumerate(islice(starts, max(rows)), 1) if row in rows}


def malformed_json(path: Path, form: Format) -> str | None:
    """The first line that is not JSON. DuckDB's own count of lines is often off."""
    with open_text(path, form.encoding) as stream:
        for number, line in enumerate(stream if suffix(path) != ".json" else [], 1):
            try:
                json.loads(line.strip() or "{}")
            except (ValueError, RecursionError):
                return f"row {number} is not JSON"
    return None


def _row_starts(stream: TextIO, header: Header) -> Iterator[int]:
    last = 0
    for line, cells in _rows(stream, header.delimiter):
        if line > header.line and _filled(cells) <= len(header.names) <= len(cells):
            yield last + 1
        last = line


def _rows(lines: TextIO | list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _fit(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows the delimiter cuts to one width, and that width."""
    widths = Counter(len(cells) for _, cells in _rows(lines, delimiter) if len(cells) > 1)
    return max(((rows, width) for width, rows in widths.items()), default=(0, 0))
