import pytest

from slaterank.config.schema import Schema
from slaterank.features.messages import FeatureReader, RequestError

SCHEMA = Schema.model_validate(
    {
        "features": {"context": {"Page Type": "category", "words": "categories", "hour": "number"}},
        "tasks": {"click": {"column": "clicked", "kind": "binary"}},
    }
)


@pytest.mark.parametrize(
    ("context", "stored"),
    [
        ({"Page Type": "007"}, {"page_type": "007"}),
        ({"Page Type": 7}, {"page_type": "7"}),
        ({"Page Type": True}, {"page_type": "true"}),
        ({"words": ["a", 2], "hour": 3}, {"words": ["a", "2"], "hour": 3.0}),
        ({"words": [], "hour": None}, {"words": [], "hour": None}),
        ({"hour": " 3.5", "Page Type": ""}, {"hour": 3.5, "page_type": None}),
        ({"hour": "inf", "words": [True, "", None]}, {"hour": None, "words": ["true"]}),
        ({"dropped": "anything"}, {}),
    ],
)
def test_context_is_read_by_the_users_names_into_stored_values(context, stored):
    assert FeatureReader(SCHEMA, {}, retired={"dropped"}).one("context", context) == stored


@pytest.mark.parametrize(
    "context",
    [
        {"hour": "three"},
        {"words": ["a"] * 2001},
        {"Page Type": "a" * 200_001},
        {"hour": 10**400},
        {"words": "a"},
        {"page_type": "home"},
    ],
)
def test_a_wrong_name_or_type_is_named(context):
    with pytest.raises(RequestError, match=f"context.{next(iter(context))}"):
        FeatureReader(SCHEMA, {}).one("context", context)
