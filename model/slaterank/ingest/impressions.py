"""The logs as the table `rows`: an impression a row, with typed values under their stored names."""

from collections.abc import Iterable, Sequence

from slaterank import columns
from slaterank.config import Params
from slaterank.config.schema import Feature, Task
from slaterank.database import literal
from slaterank.ingest.files import values
from slaterank.ingest.files.formats import plain
from slaterank.ingest.files.lists import holds_lists, unfold_slates
from slaterank.ingest.files.source import Rule, Source
from slaterank.ingest.files.values import Reading
from slaterank.ingest.raw_tables import Intake
from slaterank.ingest.splits import read_split
from slaterank.ingest.visitors import read_owners


def load_impressions(intake: Intake, features: Sequence[Feature]) -> Source:
    params, names = intake.params, intake.params.data.columns
    roles = {role: getattr(names, role) for role in ("user", "item", "time", "slate", "session")}
    roles["event_type"] = names.event_type if params.data.impression_types else None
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
    if params.data.impression_types:
        _keep_showings(intake, source)
    if params.data.row == "slate" or source.first(names.item).startswith(('["', "[]", "[null")):
        _unfold(source, params)
    time = values.read_time(source, names.time)
    slate, position, split = slate_column(params), position_column(params), params.split.column
    found, weight = source.columns, names.weight
    slates = values.read_id(source, slate) if slate in found else Reading.none("VARCHAR")
    visit = f"coalesce({slates.value}, epoch_us({time.value}) || '-' || _row)"
    alone = f"{literal(columns.ONE_VISIT)} || {visit}"
    readings = {
        columns.SLATE: slates,
        **read_owners(source, names.user, names.session, alone),
        columns.ITEM: values.read_id(source, names.item),
        columns.POSITION: values.read_number(source, position)
        if position in found
        else Reading.none(),
        columns.SHOWN_AT: time,
        columns.KNOWN_AT: time,
        columns.SPLIT: read_split(source, split) if split in found else Reading.none("VARCHAR"),
        columns.WEIGHT: _read_weight(source, weight) if weight in found else Reading.none(),
        **{feature.column: intake.read(source, feature) for feature in features},
    }
    for number, name in enumerate(names.scores):
        readings[columns.score(number)] = (
            values.read_number(source, name) if name in found else Reading.none()
        )
    for name, task in params.tasks.items():
        readings |= read_outcome(source, name, task)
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


def happened_at(task: str) -> str:
    """The column of `rows` with the time of an outcome, if that is how the logs have it."""
    return f"_at_{task}"


def of_types(source: Source, column: str | None, types: Iterable[str]) -> str:
    """SQL for whether a row is an event of one of these types."""
    listed = ", ".join(["NULL", *(f"lower({literal(name)})" for name in types)])
    return f"coalesce(lower({source.columns[column or '']}) IN ({listed}), false)"


def _unfold(source: Source, params: Params) -> None:
    position, tasks = position_column(params), params.tasks.values()
    parallel = {
        position,
        *params.features.item,
        *params.features.candidate,
        *(task.column for task in tasks),
    }
    numbers = source.columns.keys() & {params.data.columns.weight, *params.data.columns.scores}
    parallel |= {name for name in numbers if holds_lists(source, name)}
    if outer := params.data.columns.item.rpartition(".")[0]:  # the other fields of its objects
        parallel |= {
            name
            for name in source.columns
            if name.startswith(f"{outer}.") and holds_lists(source, name)
        }
    parallel -= {params.data.columns.item}
    flags = {task.column for task in tasks if values.is_flag(task)}
    unfold_slates(source, params.data.columns.item, parallel, flags)
    if position:
        source.columns.setdefault(position, "_place")


def _read_weight(source: Source, name: str) -> Reading:
    value, rules = values.read_number(source, name)
    unfit, trouble = f"NOT {value} BETWEEN 1e-6 AND 1e6", "is not from 0.000001 to a million"
    rule = Rule("weights are positive", name, source.columns[name], unfit, f"{trouble}; correct it")
    return Reading(value, [*rules, rule])


def read_outcome(source: Source, name: str, task: Task) -> dict[str, Reading]:
    """A column such as `clicked_at` says when, and becomes an event."""
    label = columns.label(name)
    if task.column not in source.columns:
        return {label: Reading.none()}
    if values.is_flag(task) and len(source.first(task.column)) >= len("20260304"):
        time = values.read_time(source, task.column, required=False)
        if source.count(f"{time.value} IS NOT NULL"):
            return {label: Reading("0::DOUBLE", []), happened_at(name): time}
    value, rules = values.read_outcome(source, task.column, task)
    if task.empty is not None:
        empty = task.empty if task.threshold is None else int(task.empty >= task.threshold)
        value = f"coalesce({value}, {empty})"
    return {label: Reading(value, rules)}


def _keep_showings(intake: Intake, source: Source) -> None:
    data = intake.params.data
    others = source.drop(f"NOT {of_types(source, data.columns.event_type, data.impression_types)}")
    if not data.is_one_stream:
        intake.findings.note(others, "rows of the logs were left out, as their type is no showing")
    itemless = source.drop(f"{source.columns[data.columns.item]} IS NULL")
    intake.findings.note(itemless, "showings were left out, as they name no item")
