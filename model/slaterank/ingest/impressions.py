"""The logs as the table `rows`: an impression a row, with typed values under their stored names."""

from collections.abc import Sequence

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Feature
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.ingest.files.lists import unfold_slates
from slaterank.ingest.files.source import Source, plain
from slaterank.ingest.files.values import Reading
from slaterank.ingest.raw_tables import Intake


def load_impressions(intake: Intake, features: Sequence[Feature]) -> Source:
    params, names = intake.params, intake.params.data.columns
    roles = {role: getattr(names, role) for role in ("user", "item", "time", "slate", "session")}
    outcomes = [task.column for task in params.tasks.values()]
    others = [slate_column(params), position_column(params), params.split.column, names.weight]
    others += [*names.scores, *outcomes, *(feature.name for feature in features)]
    source = intake.load("impressions", [*roles.values(), *others])
    if names.session and "user" not in names.model_fields_set:
        del roles["user"]
    for role, name in roles.items():
        if name:
            source.expect_column(name, f"data.columns.{role}")
    return source


def parse_impressions(intake: Intake, source: Source, features: Sequence[Feature]) -> None:
    """A column that the files lack is all null. The caller has said which ones it needs."""
    params, names = intake.params, intake.params.data.columns
    if params.data.row == "slate" or names.item in source.lists:
        _unfold(source, params)
    time = values.read_time(source, names.time)
    slate, position, split = slate_column(params), position_column(params), params.split.column
    found, weight = source.columns, names.weight
    slates = values.read_id(source, slate) if slate in found else _none("VARCHAR")
    visit = f"coalesce({slates.value}, epoch_us({time.value}) || '-' || _row)"
    alone = f"{literal(columns.ONE_VISIT)} || {visit}"
    readings = {
        columns.SLATE: slates,
        columns.USER: values.read_user(source, names.user, names.session, alone),
        columns.ITEM: values.read_id(source, names.item),
        columns.POSITION: values.read_number(source, position) if position in found else _none(),
        columns.SHOWN_AT: time,
        columns.KNOWN_AT: time,
        columns.SPLIT: values.read_split(source, split) if split in found else _none("VARCHAR"),
        columns.WEIGHT: values.read_weight(source, weight) if weight in found else _none(),
        **{feature.column: intake.read(source, feature) for feature in features},
    }
    for number, name in enumerate(names.scores):
        readings[columns.score(number)] = (
            values.read_number(source, name) if name in found else _none()
        )
    for name, task in params.tasks.items():
        logged = task.column in found
        outcome = values.read_outcome(source, task.column, task) if logged else _none()
        readings[columns.label(name)] = outcome
    intake.parse("impressions", source, readings, "rows")


def refuse_outcomes_as_features(
    source: Source, params: Params, features: Sequence[Feature]
) -> None:
    for name, task in params.tasks.items():
        for feature in features:
            if plain(feature.name) == plain(task.column):
                problem = (
                    f"{source.name}, column `{feature.name}`: it is the outcome of `tasks.{name}`, "
                    "so it gives away the label; remove it from `features`."
                )
                source.findings.refuse("no feature is an outcome", feature.name, problem)


def slate_column(params: Params) -> str | None:
    return params.data.columns.slate or (None if params.data.slate_size else columns.SLATE)


def position_column(params: Params) -> str | None:
    return params.data.columns.position or (None if params.data.slate_size else columns.POSITION)


def _unfold(source: Source, params: Params) -> None:
    position, tasks = position_column(params), params.tasks.values()
    parallel = {
        position,
        *params.features.item,
        *params.features.candidate,
        *(task.column for task in tasks),
    }
    parallel |= {params.data.columns.weight, *params.data.columns.scores} & source.lists
    flags = {task.column for task in tasks if values.is_flag(task)}
    unfold_slates(source, params.data.columns.item, parallel, flags)
    if position:
        source.columns.setdefault(position, "_place")


def _none(sql_type: str = "DOUBLE") -> Reading:
    return Reading(f"NULL::{sql_type}", [])
