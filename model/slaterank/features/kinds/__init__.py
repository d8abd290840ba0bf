"""The kinds of feature. Each is one file and one line here; `kind` says what it must provide."""

from slaterank.config.schema import Feature, Schema
from slaterank.features.kinds.categories import Categories
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.kind import Kind
from slaterank.features.kinds.number import Number
from slaterank.features.kinds.text import Text
from slaterank.features.kinds.time import Time
from slaterank.features.kinds.vector import Vector

KINDS: dict[str, type[Kind]] = {
    "category": Category,
    "categories": Categories,
    "number": Number,
    "text": Text,
    "vector": Vector,
    "time": Time,
}


def groupings(schema: Schema) -> list[Feature]:
    """The item attributes whose values put items in groups, such as a brand."""
    return [feature for feature in schema.attributes["item"] if KINDS[feature.kind].groups]


def category_of(schema: Schema) -> Feature | None:
    """The one behind slate categories, category caps and the Gini index."""
    return next(iter(groupings(schema)), None)
