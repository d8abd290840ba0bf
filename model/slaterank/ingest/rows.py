"""The recipe that `ingest` and `slaterank feedback` share: from raw tables to rows in slates."""

from collections.abc import Mapping, Sequence

from slaterank.config.schema import Feature, Side
from slaterank.ingest import impressions, slates
from slaterank.ingest.attribution import add_logged_times, attach_events, no_events
from slaterank.ingest.events import read_events
from slaterank.ingest.files.source import Source
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.visitors import VISIT


def read_rows(
    intake: Intake, source: Source, logged: Mapping[Side, Sequence[Feature]]
) -> Source | None:
    """Make the tables `rows` and `events`, or raise every problem found so far. Return
    where the events came from.

    `logged` holds the features that lie in the impressions' own rows.
    """
    params, findings = intake.params, intake.findings
    features = [feature for side in logged.values() for feature in side]
    apart = {name: t for name, t in params.tasks.items() if t.column not in source.columns}
    impressions.refuse_outcomes_as_features(source, params, features)
    impressions.parse_impressions(intake, source, features)
    slates.form_slates(source, params)
    slates.check_slates(source, params)
    slates.part_reused_ids(source, params)
    for side, attributes in logged.items():
        for feature in attributes if side != "candidate" else ():
            checked = len(findings.checks)
            slates.check_steady(source, params, side, feature)
            if side != "context" and len(findings.checks) == checked:
                slates.check_lasting(source, side, feature, intake.kinds[feature.kind].stored)
    events = None
    if "events" in intake.tables:
        events = read_events(intake, apart, impressions.slate_column(params) in source.columns)
        attach_events(intake, apart)
    else:
        no_events(intake)
    add_logged_times(intake)
    intake.db.execute(f"ALTER TABLE rows DROP {VISIT}")
    findings.stop_if_failed()
    return events
