from math import inf, nan

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config import parse_params
from slaterank.features.encoder_fit import fit_encoder
from slaterank.features.encoding import Encoder
from slaterank.features.fields import Bins, Vocabulary
from slaterank.features.layout import Outcome
from slaterank.folder import Project

ENCODER = Encoder(
    user=[
        Vocabulary("user_id", 1, ["007", "7"]),
        Vocabulary("likes", 4, ["a", "b"], True, 2),
        Bins("age", 7, [0.0, 10.0, 20.0]),
        Bins("rate", 11, [0.0, 0.3, 0.6], "count", 0.2),
    ],
    item=[Vocabulary("item_id", 1, ["a", "b"]), Vocabulary("kind", 4, ["a"])],
    category=1,
    recent=3,
    outcomes=[Outcome("click", "binary", None, 1.0, 0.2, 0.2, 0.2, 0.3, [])],
)
words = st.sampled_from(["007", "7", "a", "b", "", "new"])
users = st.fixed_dictionaries(
    {
        "user_id": st.none() | words,
        "likes": st.none() | st.lists(words, max_size=4),
        "age": st.none() | st.floats(),
        "rate": st.none() | st.floats(0, 1),
        "count": st.none() | st.integers(0, 50),
        "recent_items": st.none() | st.lists(words, max_size=5),
        "recent_categories": st.none() | st.lists(words, max_size=5),
        "recent_click": st.none() | st.lists(st.sampled_from([0.0, 1.0, nan]), max_size=5),
    }
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(users, min_size=1, max_size=4))
def test_a_request_is_encoded_as_its_row_in_training_was(rows):
    together = ENCODER.users(pa.Table.from_pylist(rows))
    for number, row in enumerate(rows):
        for alone, many in zip(ENCODER.one_user(row), together, strict=True):
            np.testing.assert_array_equal(alone[0], many[number])
            assert alone.dtype == many.dtype


def test_values_map_to_their_rows():
    row = {"user_id": "7", "likes": ["b"], "age": 10.0, "rate": 1.0, "count": 1}
    found = ENCODER.one_user(row | {"recent_items": ["x", "a", "b", "new"], "recent_click": [1.0]})
    assert found.user.tolist() == [[3, 6, 0, 9, 13]]  # one click in one is shrunk to 1/3
    assert found.recent[0, :, 0].tolist() == [1, 3, 2]
    assert ENCODER.one_user({"likes": []}).user.tolist() == [[1, 4, 0, 7, 11]]


def fitted(folder, values, kind="number", task="binary", held_out=None, **features):
    """The encoder of a log with one item feature, whose last row is held out."""
    project, count = Project(folder), len(values) + 1
    slates = [str(n) for n in range(count)]
    rows = {"slate_id": slates, "item_id": slates, "split": ["train"] * len(values) + ["test"]}
    rows |= {"x": pa.array([*values, held_out], None if kind != "number" else pa.float64())}
    rows |= {"label_y": [float(n % 2 if task == "binary" else n) for n in range(count)]}
    for path, table in (
        (project.joined_impressions, rows),
        (project.joined_slates, {"slate_id": slates, "user_id": slates}),
    ):
        path.mkdir(parents=True)
        pq.write_table(pa.table(table), path / "part-00000.parquet")
    features |= {"item": {"x": kind}, "history": {"statistics": False}}
    tasks = {"y": {"column": "y", "kind": task}}
    return fit_encoder(project, parse_params({"features": features, "tasks": tasks}))


@pytest.mark.parametrize(
    "values",
    [
        [5.0] * 9,
        [-3.0, -1.0, 0.0],
        [10.0**n for n in range(90)],
        [None, 1.0],
        [inf, 2.0],
        [None] * 2,
    ],
    ids=["constant", "negative", "heavy tail", "partly empty", "inf", "empty"],
)
def test_any_number_lands_in_a_row_that_training_saw(tmp_path, values):
    field = fitted(tmp_path, values, held_out=1e99).item[1]
    trained = {field.unknown} | {field.one({"x": value})[0] for value in values}
    assert trained == set(range(field.unknown, field.end))
    assert {field.one({"x": value})[0] for value in (-inf, -1e300, 0.5, 1e99, inf, nan)} <= trained


def test_a_vocabulary_has_the_commonest_values_of_the_training_rows(tmp_path):
    values = [*"aabbbccccd"]
    assert fitted(tmp_path / "all", values, "category", held_out="d").item[1].values == [*"cba"]
    assert fitted(tmp_path / "two", values, "category", max_values=2).item[1].values == [*"cb"]


def test_stray_levels_of_a_graded_task_stop_nothing(tmp_path):
    assert len(fitted(tmp_path, [1.0] * 30, task="graded").outcomes[0].levels) == 20


@pytest.mark.parametrize(
    "spellings", [["True", "TRUE", "true"], ["5.0", "5", " 5"]], ids=["flag", "whole"]
)
def test_the_spellings_of_a_category_share_a_row_and_those_of_an_id_do_not(spellings):
    for logged in spellings:
        assert Vocabulary("member", 1, ["other", logged]).look_up(spellings) == [3, 3, 3]
        assert Vocabulary("item_id", 1, [logged]).look_up(spellings).count(2) == 1
