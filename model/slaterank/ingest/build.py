"""From raw tables to the table `impressions` and the two profiles."""

import duckdb

from slaterank import columns
from slaterank.config import Params
from slaterank.config.limits import MAX_LEVELS
from slaterank.config.schema import Feature, Side
from slaterank.errors import SlaterankError
from slaterank.ingest.checks.own_columns import key_of
from slaterank.ingest.files.source import Source
from slaterank.ingest.impressions import load_impressions
from slaterank.ingest.merging import merged, separate_slates
from slaterank.ingest.outliers import Ranges, credible_ranges, set_aside
from slaterank.ingest.profiles import Profile
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.rows import read_rows
from slaterank.ingest.splits import split_after_feedback, split_of_logged_row
from slaterank.progress import track

PIECE_ROWS = 500_000


def read_tables(intake: Intake) -> list[Profile]:
    """Make the table `rows` and read the profiles, or raise all that is wrong with them."""
    params = intake.params
    profiles = [Profile.load(intake, "user"), Profile.load(intake, "item")]
    logged: dict[Side, list[Feature]] = {profile.side: profile.logged for profile in profiles}
    logged |= {side: params.attributes[side] for side in ("context", "candidate")}
    source = load_impressions(intake, [feature for side in logged.values() for feature in side])
    tables: dict[Side, Source | None] = {profile.side: profile.source for profile in profiles}
    for side, features in logged.items():
        for feature in (f for f in features if f.name not in source.columns):
            (tables.get(side) or source).expect_column(feature.name, f"features.{side}")
    if "events" not in intake.tables:
        for name, task in params.tasks.items():
            source.expect_column(task.column, f"tasks.{name}.column")
    optional = {
        f"data.columns.{r}": getattr(params.data.columns, r) for r in ("position", "weight")
    }
    for key, column in (optional | {"split.column": params.split.column}).items():
        if column:
            source.expect_column(column, key)
    for number, own in enumerate(params.data.expectations):
        if own.table not in intake.tables:
            problem = f"params.yaml: `{key_of(number)}` needs `data.{own.table}`; set it."
            intake.findings.refuse("the table exists", own.column, problem)
    intake.findings.stop_if_failed()
    for profile in profiles:
        profile.parse()
    read_rows(intake, source, logged)
    _refuse_empty(source)
    return profiles


def build_impressions(intake: Intake, set_aside_before: int) -> Ranges:
    """Make `impressions`, with the feedback and the splits, and the table `slates`.

    The log's rows are in `feedback`. Return the ranges outside which outcomes were set aside.
    """
    db, params, note = intake.db, intake.params, intake.findings.note
    labels = ", ".join(map(columns.label, params.tasks))
    every_row = f"(SELECT {labels} FROM rows UNION ALL SELECT {labels} FROM feedback)"
    ranges = credible_ranges(db, params, every_row)
    absurd = sum(set_aside(db, params, table, ranges) for table in ("rows", "feedback"))
    note(
        set_aside_before + absurd, "rows had an outcome far beyond all others, which was set aside"
    )
    _refuse_many_levels(intake)
    _merge_repeats(db, params)
    relation = _take_in_feedback(intake) if db.table("feedback").shape[0] else "logged"
    db.execute(
        f"CREATE TABLE slates AS SELECT slate_id, shown_at FROM {relation} WHERE position = 0"
    )
    split = split_after_feedback(db, params, relation)
    db.execute(f"""CREATE VIEW impressions AS SELECT {", ".join(_stored(params))} FROM (
        SELECT * REPLACE ({split} AS split) FROM {relation})""")
    return ranges


def _take_in_feedback(intake: Intake) -> str:
    db, keys = intake.db, "user_id, slate_id, item_id"
    separate_slates(db, "logged", "feedback")
    db.execute(f"CREATE TEMP VIEW with_feedback AS {merged(intake.params, 'logged', 'feedback')}")
    cut = db.sql(f"SELECT DISTINCT {keys} FROM feedback ANTI JOIN with_feedback USING ({keys})")
    full = "impressions of the feedback were set aside, as their slate had reached its limit"
    intake.findings.note(cut.shape[0], full)
    return "with_feedback"


def _refuse_many_levels(intake: Intake) -> None:
    for name, task in intake.params.tasks.items():
        levels = f"SELECT count(DISTINCT {columns.label(name)}) FROM rows"
        if task.kind == "graded" and intake.db.sql(levels).fetchall()[0][0] > MAX_LEVELS:
            raise SlaterankError(
                f"A graded task has 2 to {MAX_LEVELS} levels, and the column `{task.column}` "
                f"has more: set tasks.{name}.kind to regression."
            )


def _merge_repeats(db: duckdb.DuckDBPyConnection, params: Params) -> None:
    """Make the table `logged`, by the rule that merges feedback.

    DuckDB cannot spill the text that this rule aggregates, so it gets a few users at a time.
    """
    stored = ", ".join(_stored(params))
    pieces = db.table("rows").shape[0] // PIECE_ROWS + 1
    db.execute(f"""
        CREATE TABLE pieces AS
        SELECT {stored}, hash(user_id) % {pieces} AS _piece FROM rows ORDER BY _piece;
        CREATE TABLE logged AS
        SELECT * EXCLUDE (_piece) REPLACE (position::INT AS position) FROM pieces LIMIT 0;
        CREATE TABLE nothing AS FROM logged""")
    for piece in track(range(pieces), "Forming slates"):
        rows = f"FROM pieces WHERE _piece = {piece}"
        db.execute(f"CREATE OR REPLACE VIEW reports AS SELECT * EXCLUDE (_piece, split) {rows}")
        slates = f"({merged(params, 'nothing', 'reports', capped=False)}) merged"
        if params.split.by == "column":
            given = f"SELECT slate_id, item_id, min(split) AS _given {rows} GROUP BY ALL"
            slates += f" JOIN ({given}) USING (slate_id, item_id)"
        db.execute(f"""INSERT INTO logged BY NAME
            SELECT merged.* REPLACE ({split_of_logged_row(params.split)} AS split) FROM {slates}""")
    db.execute("DROP TABLE pieces")


def _stored(params: Params) -> list[str]:
    keys = [key for key in columns.KEYS if key != columns.STAMP]
    sent = [*params.attributes["context"], *params.attributes["candidate"]]
    return [
        *keys,
        *(f'"{feature.column}"' for feature in sent),
        columns.WEIGHT,
        *map(columns.label, params.tasks),
    ]


def _refuse_empty(source: Source) -> None:
    if not source.count(table="rows"):
        raise SlaterankError(f"{source.name} has no impressions: check `data.impressions`.")
