"""What the training set holds, whichever engine joins it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from slaterank import columns
from slaterank.config.schema import Feature, Schema
from slaterank.features.counters import COUNTERS
from slaterank.folder import Project
from slaterank.store import views


def slate_columns(schema: Schema) -> list[str]:
    """What the logs give of a row of `joined_slates`."""
    context = [feature.column for feature in schema.attributes["context"]]
    return [columns.SLATE, columns.USER, columns.SHOWN_AT, columns.KNOWN_AT, *context]


def impression_columns(schema: Schema) -> list[str]:
    """What the logs give of a row of `joined_impressions`."""
    keys = [columns.SLATE, columns.USER, columns.ITEM, columns.POSITION, columns.SHOWN_AT]
    candidate = [feature.column for feature in schema.attributes["candidate"]]
    splits = [columns.SPLIT, *map(columns.split, schema.delayed)]
    return [*keys, *splits, columns.WEIGHT, *candidate, *map(columns.label, schema.tasks)]


def slate_refs(schema: Schema) -> list[str]:
    """Of history, the totals alone. `user_impressions` points into the user's events."""
    totals = [columns.impressions("user"), *_statistics(schema, "user")]
    profile = [feature.column for feature in schema.attributes["user"]]
    return [*_refs(views.USER_PROFILE, profile), *_refs(views.USER_HISTORY, totals)]


def item_refs(schema: Schema) -> list[str]:
    history = [columns.impressions("item"), *_statistics(schema, "item"), *COUNTERS]
    return [*_refs(views.ITEM_ROW, [columns.ITEM_ROW]), *_refs(views.ITEM_HISTORY, history)]


def group_refs() -> list[str]:
    return _refs(views.ITEM_HISTORY, COUNTERS)


def of_group(feature: Feature, counter: str) -> str:
    """The column of `joined_impressions` with a counter of the item's group."""
    return f"{counter}__{feature.column}"


def _statistics(schema: Schema, side: str) -> list[str]:
    return [name(side, task) for task in schema.tasks for name in (columns.count, columns.rate)]


def _refs(view: str, names: Iterable[str]) -> list[str]:
    return [f"{view}:{name}" for name in names]


@contextmanager
def whole_dataset(project: Project, schema: Schema) -> Iterator[None]:
    """The schema goes before the block writes anything, and comes back only if it ends well."""
    _schema_file(project).unlink(missing_ok=True)
    yield
    _schema_file(project).write_text(schema.model_dump_json(indent=2), encoding="utf-8")


def dataset_schema(project: Project) -> Schema | None:
    """The features and tasks of the dataset, or None unless it is whole."""
    try:
        return Schema.model_validate_json(_schema_file(project).read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def _schema_file(project: Project) -> Path:
    return project.stage("dataset") / "schema.json"
