"""From `data.reader` to raw tables. Nothing after this knows which data set it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slaterank.config import Params
from slaterank.config.data import TABLES, Data, Dialect
from slaterank.database import connect, scratch_folder
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import metarank, movielens
from slaterank.ingest.files.formats import read_parts
from slaterank.ingest.files.paths import find_files
from slaterank.ingest.files.values import define_macros
from slaterank.ingest.raw_tables import Intake, Kinds, Tables
from slaterank.simulation.logs import write_logs


@contextmanager
def open_data(project: Project, params: Params, kinds: Kinds) -> Iterator[Intake]:
    data, root = params.data, project.home.root
    with connect(project.home.state / "scratch") as db:
        define_macros(db)
        scratch = scratch_folder(db)
        tables: Tables
        match data.reader:
            case "news":
                write_logs(data.news, scratch)
                paths = {table: scratch / f"{table}.parquet" for table in TABLES[:3]}
                tables = {table: read_parts(db, [path], Dialect()) for table, path in paths.items()}
            case "movielens":
                cached = project.home.state / "downloads" / "ml-1m.zip"
                source = root / data.impressions if data.impressions else movielens.download(cached)
                tables = movielens.movielens_tables(db, source, scratch)
            case "metarank":
                tables = metarank.metarank_tables(
                    db, _logs(root, data), data.dialect("impressions")
                )
                names = metarank.COLUMNS.model_copy(
                    update={"event_value": data.columns.event_value}
                )
                params = params.model_copy(
                    update={"data": data.model_copy(update={"columns": names})}
                )
            case "files":
                files = {t: find_files(root, p) for t in TABLES[1:] if (p := getattr(data, t))}
                files["impressions"] = _logs(root, data)
                if data.is_one_stream:
                    files["events"] = files["impressions"]
                tables = {t: read_parts(db, paths, data.dialect(t)) for t, paths in files.items()}
        yield Intake(db, params, Findings(root), tables, kinds)


def _logs(root: Path, data: Data) -> list[Path]:
    if not data.impressions:
        raise SlaterankError("params.yaml: set `data.impressions` to the files of your logs.")
    return find_files(root, data.impressions)
