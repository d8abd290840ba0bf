"""Users' files as relations whose every column is text, so that one set of rules reads them."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import unquote

import duckdb
from duckdb.sqltypes import DuckDBPyType

from slaterank.config.data import Format
from slaterank.database import file_literal, identifier, literal, scan
from slaterank.errors import SlaterankError
from slaterank.ingest.files.text import (
    MAX_LINE_BYTES,
    Header,
    find_header,
    line_numbers,
    malformed_json,
    open_text,
    suffix,
)

PARQUET = (".parquet", ".pq")
JSON = (".json", ".jsonl", ".ndjson")
UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".avro", ".orc", ".feather")
EXACT_FLOATS = {"float": 2**24, "double": 2**53}


@dataclass(frozen=True)
class Part:
    """One file's rows. It can be queried until the next part is asked for."""

    path: Path
    relation: str  # empty if the file is
    columns: list[tuple[str, str]]  # each name in the file, and the SQL for its text
    row: str = "row_number() OVER ()"
    lists: set[str] = field(default_factory=set)  # the names that the file itself types as lists
    delimiter: str | None = None
    lines_above: int = 0


def read_parts(
    db: duckdb.DuckDBPyConnection, paths: Iterable[Path], form: Format
) -> Iterator[Part]:
    for path in paths:
        if suffix(path) in UNREADABLE:
            raise SlaterankError(f"{path} is not CSV, JSON Lines or Parquet: save it as one.")
        if suffix(path) in PARQUET:
            yield _with_partitions(_parquet(db, path, form))
        elif suffix(path) in JSON:
            with plain_copy(db, path, form) as copy:
                yield _with_partitions(_json(db, path, form, copy))
        elif header := find_header(path, form):
            with plain_copy(db, path, form, skip=header.line) as copy:
                yield _with_partitions(_delimited(path, copy, header))
        else:
            yield Part(path, "", [])


def places(path: Path, form: Format, rows: set[int]) -> dict[int, int]:
    """Where a user finds these rows: by line in a text file, and by their count in any other."""
    counted = suffix(path) in (*PARQUET, ".json", ".dat")
    return {row: row for row in rows} | ({} if counted else line_numbers(path, form, rows))


def scratch_folder(db: duckdb.DuckDBPyConnection) -> Path:
    """Where the connection spills. It goes when the connection does."""
    return Path(db.sql("SELECT current_setting('temp_directory')").fetchall()[0][0])


@contextmanager
def plain_copy(
    db: duckdb.DuckDBPyConnection, path: Path, form: Format, skip: int = 0
) -> Iterator[str]:
    """The quoted path of a copy that DuckDB can parse: UTF-8, with one kind of line ending."""
    with NamedTemporaryFile("w", encoding="utf-8", newline="\n", dir=scratch_folder(db)) as copy:
        with open_text(path, form.encoding) as stream:
            list(islice(stream, skip))
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield file_literal(Path(copy.name))


@contextmanager
def parsing(path: Path, form: Format) -> Iterator[None]:
    """Turn DuckDB's complaint about a file into one that names it."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.BinderException) as error:
        reason = str(error).splitlines()[0].split("Error: ")[-1].strip(". ")
        if "Malformed JSON" in reason:
            reason = malformed_json(path, form) or "it is not JSON"
        raise SlaterankError(f"{path} cannot be read ({reason}): export it again.") from None


def _delimited(path: Path, copy: str, header: Header) -> Part:
    """Rows that do not fit the header go to DuckDB's table `reject_errors`."""
    cells = {f"c{n}": "VARCHAR" for n in range(len(header.names))}
    relation = f"""read_csv({copy}, columns = {cells}, auto_detect = false, header = false,
        delim = {literal(header.delimiter)}, quote = '"', escape = '"', hive_partitioning = false,
        max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES},
        store_rejects = true)"""
    columns = [(name, f"trim(c{n})") for n, name in enumerate(header.names)]
    return Part(path, relation, columns, delimiter=header.delimiter, lines_above=header.line)


def _parquet(db: duckdb.DuckDBPyConnection, path: Path, form: Format) -> Part:
    relation = scan(path)
    with parsing(path, form):
        rows = db.sql(f"FROM {relation}")
    return _typed_part(path, relation, zip(rows.columns, rows.types, strict=True))


def _json(db: duckdb.DuckDBPyConnection, path: Path, form: Format, copy: str) -> Part:
    """DuckDB finds the keys. Its guesses at their types would rewrite ids and times."""
    with parsing(path, form):
        rows = db.sql(f"""FROM read_json({copy}, sample_size = -1, hive_partitioning = false,
            field_appearance_threshold = 0, map_inference_threshold = -1)""")
        if not db.sql(f"FROM read_json_objects({copy}) LIMIT 1").fetchall():
            return Part(path, "", [])
    types = dict(zip(rows.columns, map(_as_text, rows.types), strict=True))
    declared = ", ".join(f"{identifier(name)}: {literal(str(t))}" for name, t in types.items())
    relation = f"read_json({copy}, columns = {{{declared}}}, hive_partitioning = false)"
    return _typed_part(path, relation, types.items())


def _children(kind: DuckDBPyType) -> dict[str, DuckDBPyType]:
    return {name: child for name, child in kind.children if isinstance(child, DuckDBPyType)}


def _as_text(kind: DuckDBPyType) -> DuckDBPyType:
    if kind.id == "struct":
        return duckdb.struct_type({name: _as_text(t) for name, t in _children(kind).items()})
    if kind.id == "list":
        return duckdb.list_type(_as_text(_children(kind)["child"]))
    return duckdb.sqltypes.VARCHAR


def _typed_part(path: Path, relation: str, types: Iterable[tuple[str, DuckDBPyType]]) -> Part:
    leaves = [leaf for name, kind in types for leaf in _leaves(name, identifier(name), kind)]
    lists = {name for name, _, listed in leaves if listed}
    columns = [
        (name, f"to_json({sql})::VARCHAR" if listed else sql) for name, sql, listed in leaves
    ]
    return Part(path, relation, columns, lists=lists)


def _leaves(name: str, sql: str, kind: DuckDBPyType) -> Iterator[tuple[str, str, bool]]:
    """Nested values under dotted names: each name, its SQL, and whether that is a list."""
    if kind.id == "struct":
        for key, child in _children(kind).items():
            yield from _leaves(f"{name}.{key}", f"({sql})[{literal(key)}]", child)
    elif kind.id == "list":
        for leaf, inner, _ in _leaves(name, "_value", _children(kind)["child"]):
            yield leaf, f"list_transform({sql}, lambda _value: {inner})", True
    elif kind.id == "timestamp with time zone":  # in UTC, and much faster than a cast
        yield name, f"make_timestamp(epoch_us({sql}))::VARCHAR", False
    elif exact := EXACT_FLOATS.get(kind.id):  # an id past this has lost digits, and shows it
        rounded = f"printf('%.16E', {sql})"
        yield name, f"if(abs({sql}) >= {exact}, {rounded}, {sql}::VARCHAR)", False
    else:
        yield name, f"{sql}::VARCHAR", False


def _with_partitions(part: Part) -> Part:
    """Folders such as `country=fr` are columns too."""
    folders = dict(name.split("=", 1) for name in part.path.parent.parts if "=" in name)
    held = {name for name, _ in part.columns}
    more = [(name, literal(unquote(text))) for name, text in folders.items() if name not in held]
    return replace(part, columns=part.columns + more)
