"""From raw tables to the table `impressions` and the two profiles."""

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Feature, Side
from slaterank.data.expected import key_of
from slaterank.data.impressions import load_impressions
from slaterank.data.intake import Intake
from slaterank.data.log import read_rows
from slaterank.data.profiles import Profile
from slaterank.data.source import Source
from slaterank.data.splits import split_after_feedback, split_of_logged_row
from slaterank.errors import SlaterankError
from slaterank.features.feedback_log import merged, with_feedback
from slaterank.project import Project


def read_tables(intake: Intake) -> list[Profile]:
    """Make the table `rows` and read the profiles, or raise all that is wrong with them."""
    params = intake.params
    profiles = [Profile.load(intake, "user"), Profile.load(intake, "item")]
    logged: dict[Side, list[Feature]] = {profile.side: profile.logged for profile in profiles}
    logged["context"] = params.attributes["context"]
    source = load_impressions(intake, [feature for side in logged.values() for feature in side])
    for side, features in logged.items():
        for feature in features:
            source.expect_column(feature.name, f"features.{side}")
    if "events" not in intake.tables:
        for name, task in params.tasks.items():
            source.expect_column(task.column, f"tasks.{name}.column")
    optional = {"data.columns.position": params.data.columns.position}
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


def build_impressions(intake: Intake, project: Project) -> None:
    """Make the tables `impressions` and `slates`. Repeats merge by the rule that feedback uses."""
    db, params = intake.db, intake.params
    given = (
        ""
        if params.split.by != "column"
        else """JOIN (
        SELECT slate_id, item_id, min(split) AS given_split FROM rows GROUP BY ALL
    ) USING (slate_id, item_id)"""
    )
    db.execute(f"""
        CREATE VIEW reports AS SELECT * EXCLUDE (split) FROM rows;
        CREATE VIEW nothing_yet AS SELECT {", ".join(_stored(params))} FROM rows LIMIT 0;
        CREATE TABLE logged AS
        SELECT m.* REPLACE ({split_of_logged_row(params.split)} AS split)
        FROM ({merged(params, "nothing_yet", "reports")}) m {given}""")
    relation = with_feedback(db, project, params, "logged")
    db.execute(
        f"CREATE TABLE slates AS SELECT slate_id, shown_at FROM {relation} WHERE position = 0"
    )
    db.execute(f"""CREATE VIEW impressions AS SELECT {", ".join(_stored(params))} FROM (
        SELECT * REPLACE ({split_after_feedback(db, params.split)} AS split) FROM {relation})""")


def _stored(params: Params) -> list[str]:
    keys = [key for key in columns.KEYS if key != columns.STAMP]
    context = [f'"{feature.column}"' for feature in params.attributes["context"]]
    return [*keys, *context, *map(columns.label, params.tasks)]


def _refuse_empty(source: Source) -> None:
    if not source.count(table="rows"):
        raise SlaterankError(f"{source.name} has no impressions: check `data.impressions`.")
