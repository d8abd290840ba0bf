"""`slaterank score`: a file of users and items, scored as the service would, a piece at a time."""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, zip_longest
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from joblib import Parallel, cpu_count, delayed

from slaterank import columns
from slaterank.config import load_params
from slaterank.config.data import Data
from slaterank.config.schema import Feature, Schema
from slaterank.database import connect, identifier, literal, part, parts, scan, scratch_folder
from slaterank.errors import SlaterankError
from slaterank.features.encoding import values_of
from slaterank.features.kinds import KINDS
from slaterank.folder import Project
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import values
from slaterank.ingest.files.formats import plain, read_parts
from slaterank.ingest.files.paths import find_files
from slaterank.ingest.files.source import Source
from slaterank.ingest.files.values import Reading
from slaterank.ingest.visitors import VISIT, read_owners
from slaterank.progress import track
from slaterank.ranking.loading import load_archive
from slaterank.ranking.model import SavedModel
from slaterank.ranking.scorer import Candidates, Scorer
from slaterank.serving.releases import Releases
from slaterank.store.snapshot import Snapshot

PIECE_ROWS = 100_000
MEMORY = "600MB"
THREADS = 4  # the network runs outside the interpreter's lock, and the rest within it
SESSION, TIME = "session_id", "time"


def score_file(project: Project, pattern: str, out: Path, seconds: float) -> int:
    """Write the rows in their order, whole or not at all, and return their number. Rows that name
    no time are scored at `seconds`."""
    if out.suffix not in (".csv", ".parquet") or not out.parent.is_dir():
        raise SlaterankError("--out must be a .csv or a .parquet file, in a folder that exists.")
    if out.resolve() in map(Path.resolve, paths := find_files(Path(), pattern)):
        raise SlaterankError("--out is the file that is read: name another.")
    live = Releases(project).live
    model = load_archive(live.archive) if live else SavedModel.load(project.saved_model)
    with connect(project.state) as db, ThreadPoolExecutor(1) as meanwhile:
        scorer = meanwhile.submit(_scorer, project, model, live.folder if live else project.root)
        db.execute(f"SET memory_limit = '{MEMORY}'")
        rows = _read(db, load_params(project.params_file).data, model, paths, seconds)
        (folder := scratch_folder(db) / "scored").mkdir()
        pieces = db.sql("FROM pairs ORDER BY _asker, _group").to_arrow_reader(PIECE_ROWS)
        jobs = (delayed(_score)(scorer.result(), p, part(folder, n)) for n, p in enumerate(pieces))
        threads = Parallel(min(cpu_count(), THREADS), "threading", return_as="generator")
        for _ in zip_longest(threads(jobs), track(range(0, rows, PIECE_ROWS), "scoring")):
            pass
        _write(db, folder, out)
    return rows


def _scorer(project: Project, model: SavedModel, snapshot: Path) -> Scorer:
    from slaterank.store.in_memory import SnapshotFeatures  # Feast is imported as the file is read

    features = SnapshotFeatures(project, Snapshot(snapshot))
    features.catch_up()
    return Scorer(model, features)


def _read(
    db: duckdb.DuckDBPyConnection, data: Data, model: SavedModel, paths: list[Path], seconds: float
) -> int:
    """Make the table `pairs`. Its columns may have the logs' names, or a request's."""
    values.define_macros(db)
    features = [*model.schema.attributes["context"], *model.schema.attributes["candidate"]]
    names = {
        columns.USER: data.columns.user,
        SESSION: data.columns.session,
        columns.ITEM: data.columns.item,
    }
    source = Source(
        db,
        Findings(Path()),
        "raw",
        data.format.of("impressions").model_copy(update={"header": None}),
    )
    wanted = [*names, *filter(None, names.values()), TIME, *(f.name for f in features)]
    source.load(read_parts(db, paths, source.form), wanted)
    user, session, item = (own if own in source.columns else name for name, own in names.items())
    for name in item, *[user] * (model.has_users and session not in source.columns):
        if name not in source.columns:
            raise SlaterankError(
                f"{source.name} needs a column `{name}`: it has {list(source.offered)}."
            )
    source.findings.stop_if_failed()
    unread = [name for name in source.offered if name and plain(name) not in map(plain, wanted)]
    absent = [feature.name for feature in features if feature.name not in source.columns]
    for listed, what in (
        (unread, "are not read"),
        (absent, "are not in the file, and count as unknown"),
    ):
        if listed:
            print(f"The columns {listed} {what}.", file=sys.stderr)

    is_timed = TIME in source.columns and TIME not in (feature.name for feature in features)
    time = (
        values.read_instant(source, TIME, required=False) if is_timed else Reading.none("TIMESTAMP")
    )
    owners = read_owners(source, user, session, literal(columns.ONE_VISIT))
    readings = {
        "_asker": owners[columns.USER],
        VISIT: owners[VISIT],
        **{
            own: values.read_id(source, name, required=False)
            for own, name in ((columns.USER, user), (SESSION, session))
            if name in source.columns
        },
        columns.ITEM: values.read_id(source, item),
        "_time": time._replace(value=f"coalesce(epoch({time.value}), {seconds})"),
        **{
            f"_{f.column}_": KINDS[f.kind].read(source, f.name)
            for f in features
            if f.name in source.columns
        },
    }
    source.check([rule for reading in readings.values() for rule in reading.rules])
    source.findings.stop_if_failed()
    cells = ", ".join(
        f"{r.value} AS {identifier(name)}" for name, r in readings.items() if name != VISIT
    )
    asked = [
        identifier(f"_{f.column}_")
        for f in model.schema.attributes["context"]
        if f.name in source.columns
    ]
    group = f"hash({', '.join(['_asker', '_time', *asked])})"
    db.execute(f"""CREATE VIEW pairs AS
        SELECT *, {group} AS _group FROM (SELECT rowid AS _number, {cells} FROM raw)""")
    if not (rows := source.count()):
        raise SlaterankError(f"{source.name} has no rows: check the path.")
    return rows


def _score(scorer: Scorer, piece: pa.RecordBatch, path: Path) -> None:
    table = pa.Table.from_batches([piece])
    scores = np.concatenate(list(_by_request(scorer, scorer.model.schema, table)))
    kept = table.select(
        [name for name in table.column_names if name[0] != "_" or name == "_number"]
    )
    names = ["score", *map(columns.prediction, scorer.model.tasks)]
    for name, column in zip(names, scores.T, strict=True):
        kept = kept.append_column(name, pa.array(column))
    pq.write_table(kept, path)


def _by_request(scorer: Scorer, schema: Schema, table: pa.Table) -> Iterator[np.ndarray]:
    """The score and the predictions of each run of rows with one user, time and context."""

    def sent(features: list[Feature], rows: pa.Table) -> dict[str, np.ndarray]:
        held = (f.column for f in features if f"_{f.column}_" in rows.column_names)
        return {column: values_of(rows, f"_{column}_") for column in held}

    groups, items = (
        table["_group"].to_numpy(),
        table[columns.ITEM].combine_chunks().dictionary_encode(),
    )
    starts = np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))
    distinct, places = items.dictionary.to_pylist(), items.indices.to_numpy()
    ids, rows = np.array(distinct, object)[places], scorer.catalogue.rows(distinct)[places]
    firsts, candidate = table.take(starts), sent(schema.attributes["candidate"], table)
    context = {c: firsts[f"_{c}_"].to_pylist() for c in sent(schema.attributes["context"], firsts)}
    keys, times = firsts["_asker"].to_pylist(), firsts["_time"].to_pylist()
    for n, (start, end) in enumerate(pairwise([*starts.tolist(), len(table)])):
        asker = scorer.asker(keys[n], {name: own[n] for name, own in context.items()}, times[n])
        own = {name: cells[start:end] for name, cells in candidate.items()}
        yield np.column_stack(
            scorer.predict(asker, Candidates(ids[start:end], rows[start:end], own))[:2]
        )


def _write(db: duckdb.DuckDBPyConnection, folder: Path, out: Path) -> None:
    """In a CSV, an id that a spreadsheet would run as a formula gets an apostrophe."""
    rows = db.sql(f"SELECT * EXCLUDE (_number) FROM {scan(*parts(folder))} ORDER BY _number")
    cells = [
        rf"regexp_replace({name}, '^([=+@\t\r]|-\d*\D)', chr(39) || '\1') AS {name}"
        if out.suffix == ".csv" and kind == "VARCHAR"
        else name
        for name, kind in zip(rows.columns, rows.types, strict=True)
    ]
    with tempfile.TemporaryDirectory(dir=out.parent) as beside:
        draft = Path(beside, f"scores{out.suffix}")
        db.execute(
            f"COPY (SELECT {', '.join(cells)} FROM ({rows.sql_query()})) TO {literal(draft)}"
        )
        draft.replace(out)
