"""Text files, compressed or not, and the rows of those that are delimited."""

import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TextIO

from msgspec import Raw
from msgspec.json import Decoder
from xopen import xopen

from slaterank.config.data import Dialect
from slaterank.errors import SlaterankError

DELIMITERS = ",;\t|\x01"
CONTROLS = {"t": "\t", "n": "\n", "r": "\r"}
IS_A_VALUE = r"\\+N|\d{9,}|-?\d+\.\d{3,}|\d+[-/.]\d+[-/.]\d+[T ]\d+:\d\d.*"
QUOTING = "mend its quotes, or set `data.format.quote` and `data.format.backslashes`"

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

csv.field_size_limit(8_000_000)


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    marked = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with xopen(path, "rt", encoding=marked, threads=0) as stream:
            yield stream
    except UnicodeError:
        raise SlaterankError(
            f"{path} is not {encoding} text: set `data.format.encoding` to its encoding, "
            "such as cp1252 or utf-16 (for `init`, with `--set`)."
        ) from None
    except SlaterankError:
        raise
    except Exception as error:  # each library that unpacks or parses has errors of its own
        raise SlaterankError(f"{path} cannot be read ({error}): export it again.") from None


def find_delimiter(lines: list[str], form: Dialect) -> str:
    def fit(mark: str) -> tuple[int, int]:
        """How many rows it cuts to one width, and that width."""
        widths = Counter(len(cells) for _, cells in read_rows(lines, form, mark) if cells[1:])
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    return max(form.delimiter or DELIMITERS, key=fit)


def find_header(path: Path, rows: list[Row], form: Dialect) -> Row:
    """The first row that is about as full as the fullest, which a title is not."""
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    full = (row for row, cells in zip(rows, filled, strict=True) if cells > 0.6 * max(filled))
    line, cells = next(full, (0, []))
    names = [cell.strip(" \t\ufeff") for cell in cells]
    if form.header:
        return line * (names == form.header), form.header
    if any(re.fullmatch(IS_A_VALUE, name) for name in names):
        raise SlaterankError(
            f"{path} has no header: name its {len(names)} columns in `{form.key('header')}`, as in "
            f"[user_id, item_id, ...] (for `init`, with `--set`). Row {line} is {names!s:.300}."
        )
    return line, names


def read_rows(
    lines: Iterable[str], form: Dialect, mark: str, path: Path | None = None
) -> Iterator[Row]:
    """Those that are not empty. Given the `path`, a quote that is out of place is an error."""

    def escaped(found: re.Match[str]) -> str:
        """The parser takes any character after a backslash as it is, and would read `\\N` as N."""
        if (after := found[1]) in CONTROLS and mark == "\t":
            return f"\\{CONTROLS[after]}"
        return found[0] if after in f"\\\n{mark}{form.quote}" else f"\\{found[0]}"

    if escape := "\\" if form.backslashes else None:
        lines = (re.sub(r"(?s)\\(.)", escaped, line) if "\\" in line else line for line in lines)
    rules = {"quotechar": form.quote or None, "escapechar": escape, "skipinitialspace": True}
    reader, last = csv.reader(lines, delimiter=mark, strict=bool(path), **rules), 0  # type: ignore[arg-type]
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield last + 1, cells
            last = reader.line_num
    except csv.Error as error:
        raise SlaterankError(
            f"{path}, row {last + 1} cannot be read ({error}): {QUOTING}."
        ) from None


def read_objects(stream: TextIO) -> Iterator[Row]:
    """JSON, with an object on each line. Any other layout is read whole, and rows count objects."""
    rows = ((number, [line]) for number, line in enumerate(stream, 1) if line.strip())
    _, [text] = first = next(rows, (1, ["{}"]))
    with suppress(ValueError):
        if isinstance(frame := json.loads(text), dict):  # pandas writes one object, of columns
            keys = [
                isinstance(cells, dict) and "".join(cells).isdigit() for cells in frame.values()
            ]
            if not (keys and all(keys)):
                return chain([first], rows)
            text = json.dumps(
                [{n: frame[n].get(key) for n in frame} for key in next(iter(frame.values()))]
            )
    text += stream.read()
    objects = (
        Decoder(list[Raw]).decode(text)
        if text.lstrip()[0] == "["
        else Decoder(Raw).decode_lines(text)
    )
    return enumerate(([str(each, "utf-8")] for each in objects), 1)
