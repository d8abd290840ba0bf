"""Ordinary requests and their right results."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slaterank
from slaterank import Ranker, SlaterankError
from slaterank.columns import GROUP
from slaterank.features.messages import RequestError
from slaterank.ranking import ranker as ranker_module
from slaterank.ranking.messages import MAX_CANDIDATES, parse_request
from slaterank.ranking.ranker import best_first
from slaterank.store.in_memory import SnapshotFeatures


@pytest.fixture(scope="module")
def ranker(built_project):
    return Ranker.load(built_project.root)


@pytest.fixture(scope="module")
def user(built_project):
    return pd.read_parquet(built_project.impressions).user_id.mode()[0]


@pytest.fixture(scope="module")
def catalogue(built_project):
    return pa.concat_tables(SnapshotFeatures(built_project).changed_items())


@pytest.fixture(scope="module")
def items(catalogue):
    return [item for item in catalogue["item_id"].to_pylist() if not item.startswith(GROUP)]


class Items:
    """A source that holds no user, and the items that a test puts in."""

    def __init__(self, *tables):
        self.pending = list(tables)

    def user(self, user_id):
        return None

    def has_lost(self, user_id):
        return True

    def changed_items(self):
        while self.pending:
            yield self.pending.pop(0)


def renamed(table, *ids):
    return table.set_column(table.column_names.index("item_id"), "item_id", pa.array(ids))


def scores(ranking):
    return {item.item_id: item.score for item in ranking.items}


def test_items_come_best_first_with_a_prediction_for_each_task(ranker, user, items):
    ranking = ranker.rank(user, items[:80])
    found = [item.score for item in ranking.items]
    assert len(found) == 50
    assert found == sorted(found, reverse=True)
    assert list(ranking.items[0].predictions) == ranker.model.tasks
    assert (ranking.model_version, ranking.degraded) == (ranker.model.version, False)


def test_unknown_users_and_items_get_finite_scores(ranker, items):
    before = ranker.scorer.counts.copy()
    ranking = ranker.rank("nobody", ["nothing", items[0]])
    assert set(scores(ranking)) == {"nothing", items[0]}
    assert all(map(math.isfinite, scores(ranking).values()))
    assert not ranking.degraded
    assert ranker.scorer.counts - before == {"unknown_users": 1, "unknown_items": 1}


def test_an_item_that_training_never_saw_is_scored_by_its_attributes(ranker, catalogue):
    fresh = Ranker(ranker.model, Items(renamed(catalogue.slice(0, 2), "new", "newer")))
    assert len(set(scores(fresh.rank("nobody", ["new", "newer", "absent"])).values())) == 3


def test_integers_are_the_same_as_their_text(ranker, catalogue):
    ids = ["7", "007", "9007199254740993"]
    numbered = Ranker(ranker.model, Items(renamed(catalogue.slice(0, 3), *ids)))
    as_numbers = numbered.rank(5, [7, "7", "007", 9007199254740993])
    assert as_numbers.items == numbered.rank("5", ids).items
    assert len(set(scores(as_numbers).values())) == 3


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 19), max_size=40))
def test_each_candidate_is_scored_once_whatever_the_order(ranker, user, items, picks):
    alone = scores(ranker.rank(user, items[:20]))
    asked = [items[pick] for pick in picks]
    ranking = ranker.rank(user, asked)
    assert len(ranking.items) == len(set(asked))
    assert scores(ranking) == pytest.approx({item: alone[item] for item in asked}, abs=1e-6)


def test_equal_scores_keep_the_order_of_the_request(ranker, user):
    unknown = [f"unknown {number}" for number in (9, 3, 7, 1, 8, 2, 6, 4, 5, 0, 11)]
    assert list(scores(ranker.rank(user, unknown))) == unknown
    assert list(scores(ranker.rank(user, unknown, top_k=3))) == unknown[:3]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(-3, 3), max_size=30), st.integers(0, 40))
def test_best_first_is_a_stable_sort_cut_short(values, count):
    expected = sorted(range(len(values)), key=lambda index: -values[index])[:count]
    assert best_first(np.array(values, np.float32), count).tolist() == expected


@pytest.mark.parametrize(
    ("candidates", "top_k", "returned"), [(0, 50, 0), (3, 50, 3), (3, 10**30, 3), (3, 0, 0)]
)
def test_top_k_is_cut_to_the_candidates(ranker, user, items, candidates, top_k, returned):
    assert len(ranker.rank(user, items[:candidates], top_k=top_k).items) == returned


def test_without_candidates_the_catalogue_is_ranked_in_pieces(ranker, user, items, monkeypatch):
    whole = scores(ranker.rank(user, items, top_k=len(items)))
    monkeypatch.setattr("slaterank.ranking.scorer.PREDICT_ROWS", 7)
    assert scores(ranker.rank(user, top_k=len(items))) == pytest.approx(whole, abs=1e-6)


def test_a_catalogue_over_the_limit_needs_candidates(ranker, user, monkeypatch):
    monkeypatch.setattr(ranker_module, "MAX_CATALOGUE", 5)
    with pytest.raises(RequestError, match="send `item_ids`") as refusal:
        ranker.rank(user)
    assert refusal.value.status == 413


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"user_id": "u"', "not valid JSON"),
        (b'{"user_id": "\xff"}', "not valid JSON"),
        (b"[]", "Expected `object`"),
        (b'{"user_id": "u", "itemids": []}', "itemids"),
        (b'{"user_id": 1.7}', "user_id"),
        (b'{"time": "soon"}', "`time`"),
        (b'{"user_id": true}', "user_id"),
        (b'{"user_id": "u", "item_ids": ["a", 1.7]}', "item_ids[1]"),
        (b'{"user_id": "u", "item_ids": [null]}', "item_ids[0]"),
        (b'{"user_id": "u", "item_ids": "a"}', "item_ids"),
        (b'{"user_id": "u", "top_k": -1}', "top_k"),
        (b'{"user_id": "u", "slate_size": 0}', "slate_size"),
        (b'{"user_id": "u", "slate_size": 51}', "model.rerank.shortlist"),
        (b'{"user_id": "u", "max_per_category": 2}', "slate_size"),
        (b'{"user_id": "u", "context": {"devise": "phone"}}', "context.devise"),
        (b'{"user_id": "u", "context": {"device": ["phone"]}}', "context.device"),
        (b'{"user_id": "u", "context": {"device": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_request_is_a_400_that_names_the_cause(ranker, body, cause):
    with pytest.raises(RequestError) as refusal:
        ranker.answer(parse_request(body), "id")
    assert refusal.value.status == 400
    assert cause in str(refusal.value)


@pytest.mark.parametrize("count", [MAX_CANDIDATES + 1, 1_000_000])
def test_too_many_candidates_is_a_413_that_names_the_limit(count):
    with pytest.raises(RequestError, match="10,000") as refusal:
        parse_request(json.dumps({"user_id": "u", "item_ids": list(range(count))}).encode())
    assert refusal.value.status == 413


def test_the_limit_itself_is_ranked(ranker, user):
    assert len(ranker.rank(user, range(MAX_CANDIDATES)).items) == 50


def test_context_reaches_the_model(ranker, user, items):
    plain, phone, empty = (
        scores(ranker.rank(user, items[:5], context))
        for context in (None, {"device": "phone"}, {"device": None})
    )
    assert plain == empty != phone


def test_a_slate_is_drawn_from_the_shortlist_within_the_cap(ranker, user, catalogue, items):
    category = dict(catalogue.select(["item_id", "category"]).to_pandas().to_numpy())
    slate = list(scores(ranker.rank(user, slate_size=4, max_per_category=2)))
    assert len(slate) == 4
    assert set(slate) <= set(scores(ranker.rank(user, top_k=50)))
    assert max(Counter(category[item] for item in slate).values()) <= 2


@pytest.mark.parametrize("candidates", [0, 1, 3])
def test_a_slate_is_no_longer_than_its_candidates(ranker, user, items, candidates):
    slate = ranker.rank(user, items[:candidates], slate_size=10)
    assert set(scores(slate)) == set(items[:candidates])


def test_a_slate_needs_the_reranker(ranker, user, monkeypatch):
    monkeypatch.setattr(ranker.model, "reranker", None)
    with pytest.raises(RequestError, match=r"model\.rerank\.enabled"):
        ranker.rank(user, slate_size=3)


def test_items_that_share_a_slot_keep_their_own_scores(ranker, catalogue, items, monkeypatch):
    expected = Ranker(ranker.model, Items(catalogue)).rank(
        "nobody", [*items, "", "absent"], None, 999
    )
    monkeypatch.setattr("slaterank.ranking.catalogue.SLOTS", 4)
    crowded = Ranker(ranker.model, Items(catalogue))
    assert crowded.rank("nobody", [*items, "", "absent"], None, 999).items == expected.items


def test_refresh_takes_in_new_and_changed_items(ranker, catalogue):
    source = Items(renamed(catalogue.slice(0, 2), "a", "b"))
    live = Ranker(ranker.model, source)
    before = scores(live.rank("nobody"))
    source.pending.append(renamed(catalogue.slice(0, 2), "c", "a"))
    live.refresh()
    expected = {"a": before["b"], "b": before["b"], "c": before["a"]}
    assert scores(live.rank("nobody")) == pytest.approx(expected, abs=1e-6)


def test_answers_are_degraded_while_the_store_lacks_what_training_had(ranker, user, catalogue):
    assert Ranker(ranker.model, Items()).rank("nobody", ["a"]).degraded
    assert Ranker(ranker.model, Items(catalogue)).rank(user, ["a"]).degraded


def test_a_frame_is_scored_as_requests_are(ranker, user, items):
    frame = pd.DataFrame(
        {"user_id": [user, "nobody", user], "item_id": items[:3], "device": ["phone", None, None]},
        index=[5, 5, 2],
    )
    scored = ranker.score(frame)
    assert list(scored.index) == [5, 5, 2]
    assert "score" not in frame
    for row in scored.itertuples():
        context = {} if pd.isna(row.device) else {"device": row.device}
        [item] = ranker.rank(row.user_id, [row.item_id], context).items
        assert row.score == pytest.approx(item.score, abs=1e-6)
        assert row.click_pred == pytest.approx(item.predictions["click"], abs=1e-6)


def test_ids_in_a_float_column_are_the_same_as_their_text(ranker, catalogue):
    numbered = Ranker(ranker.model, Items(renamed(catalogue.slice(0, 2), "7", "8")))
    scored = numbered.score(pd.DataFrame({"user_id": [1.0, 1.0], "item_id": [7.0, 8.0]}))
    expected = scores(numbered.rank("1"))
    assert list(scored.score) == pytest.approx([expected["7"], expected["8"]], abs=1e-6)


def test_an_empty_frame_gets_the_columns_and_one_without_ids_is_refused(ranker):
    assert "click_pred" in ranker.score(pd.DataFrame({"user_id": [], "item_id": []}))
    with pytest.raises(SlaterankError, match="item_id"):
        ranker.score(pd.DataFrame({"user_id": ["u"]}))


def test_numpy_arguments_are_taken(ranker, user, items):
    ranking = ranker.rank(np.str_(user), np.array(items[:5]), top_k=np.int64(2))
    assert ranking.items == ranker.rank(user, items[:5], top_k=2).items


def test_an_archive_ranks_as_its_project_does(ranker, built_project, user):
    assert slaterank.Ranker.load(built_project.archive).rank(user).items == ranker.rank(user).items


def test_loading_names_what_is_missing(tmp_path):
    with pytest.raises(SlaterankError, match="no trained model"):
        Ranker.load(tmp_path)
    with pytest.raises(SlaterankError, match="no archive"):
        Ranker.load(tmp_path / "slaterank.mar")


def test_the_example_in_the_docs_runs(built_project, monkeypatch, capsys):
    guide = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    monkeypatch.chdir(built_project.root)
    exec(guide.partition("```python")[2].partition("```")[0], {})
    assert "click_pred" in capsys.readouterr().out
