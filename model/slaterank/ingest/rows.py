"""The recipe that `ingest` and `slaterank feedback` share: from raw tables to rows in slates."""

from collections.abc import Mapping, Sequence

from slaterank.config.schema import Feature, Side
from slaterank.ingest import impressions, slates
from slaterank.ingest.files.source import Source
from slaterank.ingest.outcomes import attach_events, no_events, read_events
from slaterank.ingest.raw_tables import Intake


def read_rows(intake: Intake, source: Source, logged: Mapping[Side, Sequence[Feature]]) -> None:
    """Make the tables `rows` and `events`, or raise every problem found so far.

    `logged` holds the features that lie in the impressions' own rows.
    """
    params, findings = intake.params, intake.findings
    features = [feature for side in logged.values() for feature in side]
    apart = {name: t for name, t in params.tasks.items() if t.column not in source.columns}
    impressions.refuse_outcomes_as_features(source, params, features)
    impressions.parse_impressions(intake, source, features)
    slates.form_slates(source, params)
    slates.check_slates(source, params)
    for side, attributes in logged.items():
        for feature in attributes if side != "candidate" else ():
            checked = len(findings.checks)
            slates.check_steady(source, params, side, feature)
            if side != "context" and len(findings.checks) == checked:
                slates.check_lasting(source, side, feature, intake.kinds[feature.kind].stored)
    if "events" in intake.tables:
        read_events(intake, apart, slated=impressions.slate_column(params) in source.columns)
        attach_events(intake, apart)
    else:
        no_events(intake)
    findings.stop_if_failed()
