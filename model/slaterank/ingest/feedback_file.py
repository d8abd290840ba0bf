"""A file in the format of the logs, as feedback rows."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from slaterank import columns
from slaterank.config import Params
from slaterank.config.data import Data, Split
from slaterank.config.schema import Feature, Side
from slaterank.folder import Project
from slaterank.ingest.impressions import load_impressions
from slaterank.ingest.merging import UNPLACED
from slaterank.ingest.raw_tables import Kinds
from slaterank.ingest.readers import open_data
from slaterank.ingest.rows import read_rows

BATCH_ROWS = 50_000


def read_feedback(
    path: Path, params: Params, kinds: Kinds, events: Path | None = None
) -> Iterator[pa.Table]:
    """The whole file is checked before its first rows come.

    It may lack any feature, the position and any outcome but the first task's.
    Where outcomes are logged apart, `events` has those of the file's impressions.
    """
    data = params.data
    sent = Data(
        reader="metarank" if data.reader == "metarank" else "files",
        impressions=str(path),
        events=str(events) if events else None,
        row=data.row,
        slate_size=data.slate_size,
        slate_gap=data.slate_gap,
        clock_skew=data.clock_skew,
        impression_types=data.impression_types,
        columns=data.columns,
        format=data.format,
    )
    params = params.model_copy(update={"data": sent, "split": Split()})
    sent_with: dict[Side, list[Feature]] = {
        side: params.attributes[side] for side in ("context", "candidate")
    }
    with open_data(Project(Path.cwd()), params, kinds) as intake:
        source = load_impressions(intake, [f for side in sent_with.values() for f in side])
        first = next(iter(params.tasks))
        if "events" not in intake.tables:
            key = "--events" if data.events else f"tasks.{first}.column"
            source.expect_column(params.tasks[first].column, key)
        intake.findings.stop_if_failed()
        read_rows(intake, source, sent_with)
        place = """row_number() OVER (
            PARTITION BY user_id, slate_id ORDER BY position, shown_at, item_id)"""
        rows = intake.db.sql(f"""FROM (
            SELECT * EXCLUDE (_file, _row, {columns.SPLIT})
                REPLACE (if(position IS NULL, NULL, least({place} - 1, {UNPLACED})) AS position),
                true AS _shows
            FROM rows UNION ALL BY NAME SELECT *, false AS _shows FROM events
        ) ORDER BY user_id, slate_id, known_at, _shows DESC, position, item_id""")
        for batch in rows.to_arrow_reader(BATCH_ROWS):
            yield pa.Table.from_batches([batch])
