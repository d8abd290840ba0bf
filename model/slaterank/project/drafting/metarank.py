"""The features and tasks of a file of Metarank's events."""

from functools import partial
from pathlib import Path

from slaterank.config.data import Data, Dialect
from slaterank.database import connect
from slaterank.ingest.checks.problems import Findings
from slaterank.ingest.files import metarank, values
from slaterank.ingest.files.formats import Part
from slaterank.ingest.files.paths import find_files
from slaterank.ingest.files.source import Source
from slaterank.project.drafting.decisions import Sheet
from slaterank.project.drafting.draft import decide
from slaterank.project.drafting.sample import FILES, Sample

DAY = 86_400


def draft_metarank(pattern: str, declared: Data) -> Sheet:
    """A log of less than a day, as a study's is, cannot be split by time."""
    sheet, findings = Sheet({"impressions": pattern, "events": pattern}), Findings(Path())
    paths, form = find_files(Path(), pattern)[:FILES], declared.dialect("impressions")
    with connect() as db:
        values.define_macros(db)
        samples: dict[str, Sample] = {}
        for table, parts in metarank.metarank_tables(db, paths, form).items():
            read = partial(_parts_of, list(parts))
            samples[table] = Sample(Source(db, findings, table, form), paths, read)
            samples[table].load()
        logs, time = samples["impressions"], metarank.COLUMNS.time
        if not logs.rows:
            return sheet
        decide(sheet, {t: s for t, s in samples.items() if s.rows}, Data(columns=metarank.COLUMNS))
        shown = f"epoch({values.read_time(logs.source, time).value})"
        if logs.value(f"max({shown}) - min({shown})") < DAY:
            sheet.split = {"by": "slate"}
    sheet.taken = {key: v for key, v in sheet.taken.items() if key[1] not in metarank.SHAPE}
    return sheet


def _parts_of(parts: list[Part], path: Path, form: Dialect) -> list[Part]:
    return [part for part in parts if part.path == path]
