"""The columns that the user's own expectations name, which `ingest` keeps for `validate`."""

from pathlib import Path

from slaterank.config import Params
from slaterank.config.data import Table
from slaterank.database import literal
from slaterank.folder import Project
from slaterank.ingest.files import values
from slaterank.ingest.files.source import Source


def key_of(number: int) -> str:
    return f"data.expectations.{number}"


def cells_path(project: Project, number: int) -> Path:
    return project.stage("ingest") / f"expected-{number}.parquet"


def keep_expected(source: Source, params: Params, table: Table, texts: set[str]) -> None:
    """Make a table `expected_N` of file, row and value for each expectation on this table."""
    files = ", ".join(literal(source.findings.file_name(path)) for path in source.paths)
    for number, own in enumerate(params.data.expectations):
        if own.table == table and own.column in source.columns:
            source.db.execute(f"""CREATE TABLE expected_{number} AS
                SELECT [{files}][_file + 1] AS file, _row AS row,
                    {_value(source, params, own.column, texts)} AS value
                FROM {source.table} ORDER BY _file, _row, value""")


def _value(source: Source, params: Params, name: str, texts: set[str]) -> str:
    """Times are in UTC, ids and categories are text, and any other column of numbers is numbers."""
    names = params.data.columns
    if name in (names.time, names.user_time, names.item_time, names.event_time):
        return f"({values.read_time(source, name).value})::TIMESTAMP"
    ids = names.user, names.session, names.item, names.slate, names.user_key, names.item_key
    number, rules = values.read_number(source, name)
    if name in (*ids, *texts) or any(source.count(rule.broken) for rule in rules):
        return values.read_category(source, name).value
    return number
