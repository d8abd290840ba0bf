import pytest

from slaterank.config.schema import Features, Schema
from slaterank.features.messages import FeatureReader, RequestError
from slaterank.folder import Project
from slaterank.serving.state import State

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
    assert FeatureReader(SCHEMA, {}, retired={"context.dropped"}).one("context", context) == stored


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


def test_a_served_name_is_passed_over_only_on_its_own_side(tmp_path):
    state = State(Project(tmp_path))
    state.project.state.mkdir()
    state.add_served_names(Features(context={"old": "text"}, candidate={"recall": "number"}))
    reader = FeatureReader(SCHEMA, {}, state.served_names())
    assert reader.one("context", {"old": 1}) == reader.one("candidate", {"recall": 1}) == {}
    with pytest.raises(
        RequestError, match=r"`slates\[2\].context.recall` is not a context feature"
    ):
        reader.one("context", {"recall": 1}, "slates[2].")
