"""Users' files as relations whose every column is text, so that one set of rules reads them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection
from duckdb.sqltypes import DuckDBPyType

from slaterank.config.data import Dialect
from slaterank.database import identifier, literal, scan
from slaterank.errors import SlaterankError
from slaterank.ingest.files.text import (
    Row,
    find_delimiter,
    find_header,
    open_text,
    read_objects,
    read_rows,
)

UNREADABLE = rb"(?s)PK\x03|\xd0\xcf|Obj\x01|ARROW1|SEQ\x06|ORC[^ -~]|.*\.(xlsx|orc|snappy|deflate)$"
JSON = r'\s*(\[\s*)?\{\s*"[^"]*"\s*:'
HEAD_LINES, THREAD_ROWS, PART_ROWS, PART_CELLS = 50, 12_500, 50_000, 1_000_000
AS_TEXT = {  # a float shows that it has lost digits, past the last whole number that it can hold
    "float": "if(abs({0}) >= 2 ** 24, printf('%.12E', {0}), {0}::VARCHAR)",
    "double": "if(abs({0}) >= 2 ** 53, printf('%.16E', {0}), {0}::VARCHAR)",
    "decimal": r"regexp_replace({0}::VARCHAR, '\.0+$', '')",
    "blob": "coalesce(try(decode({0})), lower(hex({0})))",
    "timestamp with time zone": "make_timestamp(epoch_us({0}))::VARCHAR",  # faster than a cast
    "map": "to_json({0})::VARCHAR",
}


@dataclass(frozen=True)
class Part:
    """Rows of one file. They can be queried until the next part is asked for."""

    path: Path
    relation: str
    columns: list[tuple[str, str]]  # each name in the file, and the SQL for its text
    row: str = "row_number() OVER ()"
    delimiter: str | None = None
    unfit: str = "NULL"  # SQL: the text of a row that does not fit the header, or its broken JSON

    def opened(self, db: Connection, wanted: Collection[str]) -> Part:
        """With the fields of each column of JSON, or the like, that a dotted name leads into."""
        columns, unfit = list(self.columns), [self.unfit]
        lacking = {*map(plain, wanted)} - {plain(name) for name, _ in columns}
        for name, sql in columns:  # it grows, as fields may have fields
            if any(dotted.startswith(f"{plain(name)}.") for dotted in lacking):
                columns += _fields(db, self.relation, f"{name}.", f"as_json({sql})")
                broken = f"({sql})[1] IN ('[', '{{') AND NOT json_valid({sql})"
                unfit.append(f"if({broken} AND as_json({sql}) IS NULL, {sql}, NULL)")
        return replace(self, columns=columns, unfit=f"coalesce({', '.join(unfit)})")


def plain(name: str) -> str:
    """What `User_ID `, `user id` and `userId` have in common."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()


def read_parts(db: Connection, paths: Iterable[Path], form: Dialect) -> Iterator[Part]:
    """Folders such as `country=fr` are columns too."""
    for path in paths:
        folders = dict(name.split("=", 1) for name in path.parent.parts if "=" in name)
        for part in _parts(db, path, form):
            held = dict(part.columns)
            more = [(n, literal(unquote(text))) for n, text in folders.items() if n not in held]
            yield replace(part, columns=part.columns + more)


def batches(db: Connection, rows: Iterator[Row], width: int = 1) -> Iterator[str]:
    """A relation of `line` and `cells` for each few rows. There is at least one."""
    size, more = min(PART_ROWS, PART_CELLS // width), True
    while more:
        lines, ends, flat = [], [0], []  # a list for each row would keep the collector busy
        for line, cells in islice(rows, size):
            lines.append(line)
            flat += cells
            ends.append(len(flat))
        lists, more = pa.ListArray.from_arrays(ends, pa.array(flat, "str")), len(lines) == size
        part = pa.table({"line": pa.array(lines, "int64"), "cells": lists})
        db.register("_part", pa.Table.from_batches(part.to_batches(THREAD_ROWS), part.schema))
        yield "_part"


def json_batches(db: Connection, path: Path, form: Dialect) -> Iterator[str]:
    with open_text(path, form.encoding) as stream:
        for rows in batches(db, read_objects(stream)):
            for (line,) in db.sql(
                f"SELECT line FROM {rows} WHERE NOT json_valid(cells[1])"
            ).fetchmany():
                raise SlaterankError(f"{path} cannot be read (row {line} is not JSON): mend it.")
            yield rows


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn DuckDB's complaint about a file into one that names it."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        reason = re.sub(r'^[^:]*: | in file "[^"]*",?', "", str(error).splitlines()[0]).strip(". ")
        raise SlaterankError(f"{path} cannot be read ({reason}): export it again.") from None


def _parts(db: Connection, path: Path, form: Dialect) -> Iterator[Part]:
    with path.open("rb") as file:
        mark = file.read(8)
    if mark.startswith(b"PAR1") or path.suffix.lower() in (".parquet", ".pq"):
        with parsing(path):
            rows = db.sql(f"FROM {scan(path)}")
        typed = zip(rows.columns, map(identifier, rows.columns), rows.types, strict=True)
        yield Part(path, scan(path), [leaf for each in typed for leaf in _leaves(*each)])
        return
    if re.match(UNREADABLE, mark + bytes(path)):
        raise SlaterankError(f"{path} is not CSV, JSON Lines or Parquet: unpack it, or save it so.")
    with open_text(path, form.encoding) as stream:
        head = stream.read(1000)
    if head.startswith("\ufeff".encode().decode("latin-1")):
        raise SlaterankError(f"{path} is marked as UTF-8, and `{form.key('encoding')}` is not.")
    if form.header or not re.match(JSON, head):
        yield from _delimited(db, path, form)
    else:
        for objects in json_batches(db, path, form):
            yield Part(path, objects, _fields(db, objects, "", "cells[1]"), "line")


def _delimited(db: Connection, path: Path, form: Dialect) -> Iterator[Part]:
    with open_text(path, form.encoding) as stream:
        head = list(islice(stream, HEAD_LINES))
        mark = find_delimiter(head, form)
        line, names = find_header(path, list(read_rows(head, form, mark)), form)
        columns = [(name, f"trim(cells[{n}])") for n, name in enumerate(names, 1)]
        size, joined = len(names), f"array_to_string(cells, {literal(mark)})"
        unfit = f"len(cells) < {size} OR len(cells) > {size} AND present(cells[{size + 1}:]) <> []"
        if mark not in ",;" and "quote" not in form.model_fields_set:  # a stray one may join rows
            whole = f"lambda line: len(split(line, {literal(mark)})) = {size}"
            unfit += f" OR len(list_filter(split({joined}, chr(10)), {whole})) > 1"
        rows = read_rows(chain([""] * line, head[line:], stream), form, mark, path)
        for some in batches(db, rows, size + 1):
            yield Part(path, some, columns, "line", mark, f"if({unfit}, {joined}, NULL)")


def _fields(db: Connection, relation: str, prefix: str, json: str) -> list[tuple[str, str]]:
    """DuckDB finds the keys. Its guesses at their types would rewrite ids and times.

    It is shown one row of each shape, which bounds memory and fixes the order of the keys.
    Where nothing is nested, the keys alone tell shapes apart, five times faster.
    """
    nested = db.sql(f"FROM {relation} WHERE regexp_matches({json}, '(?s).[[{{]') LIMIT 1")
    [(shape,)] = db.sql(f"""SELECT json_structure('[' || string_agg(one, ',' ORDER BY n DESC, one)
        || ']') -> 0 FROM (SELECT min({json}::TEXT) AS one, count(*) AS n FROM {relation}
        GROUP BY {"json_structure" if len(nested) else "json_keys"}({json}))""").fetchall()
    if "{" not in (shape := re.sub(r'"[A-Z]+"(?=[],}])', '"VARCHAR"', shape or "")):
        return []
    typed = f"from_json({json}, {literal(shape)})"
    [kind] = db.sql(f"SELECT {typed} FROM {relation}").types
    return [(prefix + name[1:], sql) for name, sql in _leaves("", typed, kind)]


def _leaves(name: str, sql: str, kind: DuckDBPyType) -> Iterator[tuple[str, str]]:
    """Nested values under dotted names. A list is JSON, and one of keys and values stays whole."""
    if kind.id == "struct":
        for key, child in kind.children:
            yield from _leaves(f"{name}.{key}", f"({sql})[{literal(key)}]", child)  # type: ignore[arg-type]
    elif kind.id == "list" and not re.match(r'STRUCT\("key" .*, "value" ', str(kind)):
        for leaf, inner in _leaves(name, "_value", kind.child):
            yield leaf, f"to_json(list_transform({sql}, lambda _value: {inner}))::VARCHAR"
    else:
        yield name, AS_TEXT.get("map" if kind.id == "list" else kind.id, "{0}::VARCHAR").format(sql)
