"""DuckDB, set up once for every stage, and the quoting that keeps users' text out of queries."""

import glob
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyRelation as Relation

MEMORY_LIMIT = "2GB"
ROW_GROUP = 30_000


@contextmanager
def connect(scratch: Path | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """It ignores the locale, downloads nothing, and spills under `scratch` past `MEMORY_LIMIT`."""
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="duckdb-", dir=scratch) as spill:
        settings = {"temp_directory": spill, "memory_limit": MEMORY_LIMIT}
        with duckdb.connect(config={**settings, "autoinstall_known_extensions": False}) as db:
            db.execute("""SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';
                SET enable_progress_bar = false""")
            yield db


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | Path) -> str:
    quoted = "'" + str(text).replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def file_literal(path: Path) -> str:
    """DuckDB reads every path as a glob."""
    return literal(glob.escape(str(path)))


def scan(*files: Path) -> str:
    """SQL that reads these Parquet files as they are, whatever their folders are called."""
    return f"read_parquet([{', '.join(map(file_literal, files))}], hive_partitioning = false)"


def part(folder: Path, number: int) -> Path:
    return folder / f"part-{number:05}.parquet"


def parts(folder: Path) -> list[Path]:
    """The files of a table that is kept as a folder."""
    return sorted(folder.glob("part-*.parquet"))


def write_parquet(rows: Relation | Iterable[Relation], path: Path) -> None:
    """In row groups of one size, so that the bytes depend on neither threads nor pieces."""
    pieces = [rows] if isinstance(rows, Relation) else rows
    readers = (piece.to_arrow_reader(ROW_GROUP) for piece in pieces)
    held = (first := next(readers)).schema.empty_table()
    with pq.ParquetWriter(path, held.schema) as writer:
        for batch in chain(first, chain.from_iterable(readers)):
            held = pa.concat_tables([held, pa.table(batch)])
            if len(held) >= ROW_GROUP:
                writer.write_table(held[:ROW_GROUP].combine_chunks())
                held = held[ROW_GROUP:]
        if len(held):
            writer.write_table(held.combine_chunks())


def scratch_folder(db: duckdb.DuckDBPyConnection) -> Path:
    """Where the connection spills. It goes when the connection does."""
    return Path(db.sql("SELECT current_setting('temp_directory')").fetchall()[0][0])
