import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slaterank.config import parse_params
from slaterank.features.builtin import Id, Rate
from slaterank.features.encoder_fit import fit_encoder
from slaterank.features.encoding import Encoder
from slaterank.features.kinds.categories import Categories
from slaterank.features.kinds.category import Category
from slaterank.features.kinds.number import Number
from slaterank.features.kinds.text import words_of
from slaterank.features.layout import Outcome
from slaterank.folder import Project

ENCODER = Encoder(
    user=[
        Id(column="user_id", unknown=1, vocabulary=["007", "7"]),
        Categories(column="likes", unknown=4, vocabulary=["a", "b"], width=2),
        Number(column="age", knots=[0, 10, 20], scores=[-1, 0, 2]),
        Rate(column="rate", knots=[0, 1], scores=[0, 3], count="count", prior=0.2),
    ],
    item=[
        Id(column="item_id", unknown=1, vocabulary=["a", "b"]),
        Category(column="kind", unknown=4, vocabulary=["a"]),
    ],
    candidate=[],
    attributes=1,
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
    }
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(users, min_size=1, max_size=4))
def test_a_request_is_encoded_as_its_row_in_training_was(rows):
    together = ENCODER.sides["user"].of_table(pa.Table.from_pylist(rows))
    for number, row in enumerate(rows):
        for alone, many in zip(ENCODER.one_user(row), together, strict=True):
            np.testing.assert_array_equal(alone[0], many[number])
            assert alone.dtype == many.dtype


def test_values_map_to_their_rows_and_scores():
    row = {"user_id": "7", "likes": ["b"], "age": 15.0, "rate": 1.0, "count": 1}
    found = ENCODER.one_user(row)
    assert found.codes.tolist() == [[3, 6, 0]]
    assert found.floats.tolist() == [[1, 1]]  # one click in one is shrunk to 1/3
    assert ENCODER.one_user({"likes": []}).codes.tolist() == [[1, 4, 0]]


def fitted(folder, values, kind="number", task="binary", held_out=None, **features):
    """The encoder of a log with one candidate feature, whose last row is held out."""
    project, count = Project(folder), len(values) + 1
    slates, times = [str(n) for n in range(count)], pa.array([0] * count, pa.timestamp("us", "UTC"))
    rows = {"slate_id": slates, "item_id": slates, "split": ["train"] * len(values) + ["test"]}
    rows |= {"x": pa.array([*values, held_out], None if kind != "number" else pa.float64())}
    rows |= {"label_y": [float(n % 2 if task == "binary" else n) for n in range(count)]}
    rows |= {"shown_at": times, "row__weight": [1.0] * count, "item__row": [1] * count}
    for path, table in (
        (project.joined_impressions, rows),
        (project.joined_slates, {"slate_id": slates, "user_id": slates, "shown_at": times}),
    ):
        path.mkdir(parents=True)
        pq.write_table(pa.table(table), path / "part-00000.parquet")
    pq.write_table(pa.table({"item_id": ["0"], "event_timestamp": [0]}), project.joined_items)
    features |= {"candidate": {"x": kind}, "history": {"statistics": False}}
    tasks = {"y": {"column": "y", "kind": task}}
    return fit_encoder(project, parse_params({"features": features, "tasks": tasks}))


def test_a_number_keeps_its_order_finely_whatever_its_tail(tmp_path):
    values = np.exp(5 * np.random.default_rng(0).normal(size=2000))
    scores = fitted(tmp_path, list(values)).candidates({"x": np.sort(values)}, 2000).floats[:, 0]
    assert np.diff(scores).min() >= 0
    assert len(set(scores)) > 1900
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.05)


def test_a_vocabulary_has_the_commonest_values_of_all_the_rows_that_ship(tmp_path):
    values = [*"aabbbccccd"]
    every = fitted(tmp_path / "all", values, "category", held_out="d")
    assert every.candidate[0].vocabulary == [*"cbad"]
    two = fitted(tmp_path / "two", values, "category", max_values=2)
    assert two.candidate[0].vocabulary == [*"cb"]


def test_stray_levels_of_a_graded_task_stop_nothing(tmp_path):
    assert len(fitted(tmp_path, [1.0] * 30, task="graded").outcomes[0].levels) == 20


@pytest.mark.parametrize(
    "spellings", [["True", "TRUE", "true"], ["5.0", "5", " 5"]], ids=["flag", "whole"]
)
def test_the_spellings_of_a_category_share_a_row_and_those_of_an_id_do_not(spellings):
    for logged in spellings:
        category = Category(column="member", unknown=1, vocabulary=["other", logged])
        assert category.look_up(spellings) == [3, 3, 3]
        assert Id(column="item_id", unknown=1, vocabulary=[logged]).look_up(spellings).count(2) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red SHOES, red!", ["red", "shoes"]),
        ("Straße ＡＢＣ-12", ["strasse", "abc", "12"]),  # noqa: RUF001
        ("लाल जूते", ["लाल", "जूते"]),
        ("红色鞋子 x 鞋", ["红色", "色鞋", "鞋子", "x", "鞋"]),
    ],
)
def test_words_are_found_in_any_script(text, expected):
    assert words_of(text) == expected


def test_an_id_that_only_an_earlier_model_knew_is_not_expected_in_the_store():
    ids = Id(column="user_id", unknown=1, vocabulary=["logged", "gone"], inherited=1)
    assert list(map(ids.was_logged, ["logged", "gone", "new"])) == [True, False, False]
