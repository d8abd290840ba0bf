"""From raw tables to the table `impressions` and the two profiles."""

from slaterank import columns
from slaterank.config import Params
from slaterank.config.duration import seconds
from slaterank.config.limits import MAX_LEVELS
from slaterank.config.schema import Feature, Side
from slaterank.errors import SlaterankError
from slaterank.ingest.checks.own_columns import key_of
from slaterank.ingest.files.source import Source
from slaterank.ingest.impressions import load_impressions
from slaterank.ingest.merging import observable
from slaterank.ingest.outliers import Ranges, credible_ranges, set_aside
from slaterank.ingest.profiles import Profile
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.reports import gather_reports, merge_reports, separate_slates
from slaterank.ingest.rows import read_rows
from slaterank.ingest.splits import split_after_feedback, split_of_delayed


def read_tables(intake: Intake) -> tuple[list[Profile], Source | None]:
    """Make the table `rows` and read the profiles and the events, or raise all that is wrong."""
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
    for column in params.data.columns.scores:
        source.expect_column(column, "data.columns.scores")
    for number, own in enumerate(params.data.expectations):
        if own.table not in intake.tables:
            problem = f"params.yaml: `{key_of(number)}` needs `data.{own.table}`; set it."
            intake.findings.refuse("the table exists", own.column, problem)
    intake.findings.stop_if_failed()
    for profile in profiles:
        profile.parse()
    events = read_rows(intake, source, logged)
    _refuse_empty(source, params)
    return profiles, events


def build_impressions(intake: Intake) -> Ranges:
    """Make `impressions`, with the feedback and the splits, and the tables `slates` and `history`.

    The table `feedback` has the log's rows. Return the ranges of credible outcomes.
    """
    db, params, note = intake.db, intake.params, intake.findings.note
    _refuse_many_levels(intake)
    gather_reports(intake)
    absurd = set_aside(db, params, "reports", {})
    ranges = credible_ranges(db, params, "reports")
    absurd += set_aside(db, params, "reports", ranges)
    note(absurd, "rows had an outcome far beyond all others, which was set aside")
    merge_reports(intake)
    separate_slates(db)
    cut = db.execute("DELETE FROM merged WHERE NOT _fits").fetchall()[0][0]
    note(cut, "impressions of the feedback were set aside, as their slate had reached its limit")
    db.execute(f"""CREATE VIEW labelled AS {_labelled(intake)};
        CREATE TABLE slates AS SELECT slate_id, shown_at FROM merged WHERE position = 0""")
    split = split_after_feedback(db, params)
    own_splits = [
        f"{split_of_delayed(db, params, n)} AS {columns.split(n)}" for n in params.delayed
    ]
    db.execute(f"""CREATE VIEW impressions AS
        SELECT {", ".join([*_stored(params), *own_splits])}, _piece
        FROM (SELECT * REPLACE ({split} AS split) FROM labelled)""")
    return ranges


def _labelled(intake: Intake) -> str:
    """An outcome is observed once its `within` has passed, where its source ends, whatever it is
    by then: to keep the early positives would bias it. The steps before it must be 1."""
    params, matured, observed = intake.params, [], []
    [(logs_end, feedback_end)] = intake.db.sql(f"""SELECT
        epoch(max(known_at) FILTER (NOT _sent AND _shows <> {"events" in intake.tables})),
        epoch(max(known_at) FILTER (_sent)) FROM reports""").fetchall()
    end = f"if(_fed, {max(logs_end or 0, feedback_end or 0)}, {logs_end or 0})"
    for name, task in params.tasks.items():
        label = columns.label(name)
        due = f"epoch(shown_at) + {seconds(task.within)} <= {end}" if task.within else "true"
        matured.append(f"if({due}, {label}, NULL) AS {label}")
        observed.append(f"if({observable(params, name)}, {label}, NULL) AS {label}")
    return f"""SELECT * REPLACE ({", ".join(observed)})
        FROM (SELECT * REPLACE ({", ".join(matured)}) FROM merged)"""


def _refuse_many_levels(intake: Intake) -> None:
    for name, task in intake.params.tasks.items():
        label = columns.label(name)
        logged = f"SELECT {label} FROM rows UNION ALL SELECT {label} FROM events"
        levels = f"SELECT count(DISTINCT {label}) FROM ({logged})"
        if task.kind == "graded" and intake.db.sql(levels).fetchall()[0][0] > MAX_LEVELS:
            raise SlaterankError(
                f"A graded task has 2 to {MAX_LEVELS} levels, and the column `{task.column}` "
                f"has more: set tasks.{name}.kind to regression."
            )


def _stored(params: Params) -> list[str]:
    keys = [key for key in columns.KEYS if key != columns.STAMP]
    sent = [*params.attributes["context"], *params.attributes["candidate"]]
    return [
        *keys,
        *(f'"{feature.column}"' for feature in sent),
        columns.WEIGHT,
        *params.score_columns,
        *map(columns.label, params.tasks),
    ]


def _refuse_empty(source: Source, params: Params) -> None:
    if not source.count(table="rows"):
        key = "impression_types" if params.data.impression_types else "impressions"
        raise SlaterankError(f"{source.name} has no impressions: check `data.{key}`.")
