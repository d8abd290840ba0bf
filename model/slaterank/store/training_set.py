"""What the training set holds, whichever engine joins it."""

from collections.abc import Iterable

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.store import feast_views, views

SLATE_VIEWS = (*views.USER_VIEWS, views.SLATE)
IMPRESSION_VIEWS = (views.ITEM_ROW, views.ITEM_HISTORY)


def slate_columns(schema: Schema) -> list[str]:
    """What the logs give of a row of `joined_slates`."""
    context = [feature.column for feature in schema.attributes["context"]]
    return [columns.SLATE, columns.USER, columns.SHOWN_AT, columns.KNOWN_AT, *context]


def impression_columns(schema: Schema) -> list[str]:
    """What the logs give of a row of `joined_impressions`."""
    keys = [columns.SLATE, columns.USER, columns.ITEM, columns.POSITION, columns.SHOWN_AT]
    candidate = [feature.column for feature in schema.attributes["candidate"]]
    return [*keys, columns.SPLIT, columns.WEIGHT, *candidate, *map(columns.label, schema.tasks)]


def feature_refs(schema: Schema, names: Iterable[str]) -> list[str]:
    """Feast's names for the features of some views."""
    types = feast_views.view_types(schema)
    stand_ins = {views.listed(side) for side in ("user", "item") if not schema.attributes[side]}
    return [f"{view}:{name}" for view in names for name in types[view] if name not in stand_ins]
