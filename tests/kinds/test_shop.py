"""What the kinds, visitors, weights and funnels are for."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import redis
from tests.kinds.angle import Angle

from slaterank import Ranker, SlaterankError
from slaterank.features.kinds import KINDS
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.materialize import materialize
from slaterank.store.snapshot import Snapshot

CLICKS_ALONE = {"tasks": {"click": {"column": "click", "kind": "binary"}}}


def measured(project, task="click"):
    return json.loads((project.reports / "metrics.json").read_text())["test"][task]


def test_a_shared_word_counts_even_if_training_never_saw_it(shop):
    ranker, titles = Ranker.load(shop.root), ["ñandú skates", "okapi kites"]
    new = pa.table({"item_id": ["a", "b"], "item_words": titles})
    ranker.features.changed_items = lambda: iter([new])
    ranker.refresh()
    for query, first in [("Ñandú", "a"), ("kites", "b")]:
        best, other = ranker.rank(None, ["a", "b"], {"context_words": query}).items
        assert best.item_id == first
        assert best.predictions["click"] > 1.5 * other.predictions["click"]


def test_the_score_has_each_steps_whole_chance(shop):
    ranker = Ranker.load(shop.root)
    for item in ranker.rank("u1", top_k=3).items:
        click, cart, buy, paid = item.predictions.values()
        worth = 1 + cart * (1 + buy * (1 + paid * ranker.model.score_weights["paid"]))
        assert item.score == pytest.approx(click * worth, rel=1e-5)


def test_a_task_with_few_outcomes_stays_near_its_rate(shop):
    chances = [
        item.predictions["buy"] for item in Ranker.load(shop.root).rank("u1", top_k=600).items
    ]
    assert 0.003 < min(chances) < max(chances) < min(0.1, 2 * min(chances))


def test_candidate_lists_follow_their_items(shop):
    ranker = Ranker.load(shop.root)
    ranked = ranker.rank("u1", ["x", "y", "x"], candidate={"candidate_amount": [-2, 2, 9]})
    assert [item.item_id for item in ranked.items] == ["y", "x"]
    with pytest.raises(SlaterankError, match=r"`candidate.candidate_amount` needs one value"):
        ranker.rank("u1", ["x", "y"], candidate={"candidate_amount": [1]})
    frame = pd.DataFrame({"user_id": "u1", "item_id": ["y", "x"], "candidate_amount": [2, -2]})
    scores = [item.score for item in ranked.items]
    assert list(ranker.score(frame).score) == pytest.approx(scores, abs=1e-4)


def test_a_visit_builds_a_history_that_expires(shop, redis_url, tmp_path):
    project = type(shop)(shutil.copytree(shop.root, tmp_path / "shop", symlinks=True))
    materialize(project, Snapshot(project.root), redis_url)
    ranker, client = Ranker.load(project.archive, redis_url), redis.from_url(redis_url)
    before = ranker.rank(session_id="new")
    assert (before.degraded, ranker.rank().degraded) == (False, False)
    items = [{"item_id": "i1", "outcomes": {"click": 1}, "candidate": {"candidate_amount": 2}}]
    slates = [
        {"slate_id": "a", "session_id": "new", "items": items},
        {"slate_id": "b", "items": items},
    ]
    with LiveFeedback(project, redis_url) as live:
        assert live.post(json.dumps({"slates": slates}).encode()).applied
    assert ranker.rank(session_id="new").items != before.items
    assert ranker.rank("new").items != ranker.rank(session_id="new").items
    visits = client.keys("*~visitor:*")
    assert any(b"session:new" in key for key in visits)
    assert all(b"session:" in key and 0 < client.ttl(key) <= 7200 for key in visits)


@pytest.mark.slow
def test_sampled_negatives_with_weights_stay_calibrated(make_shop):
    def sampled(shown):
        rng = np.random.default_rng(0)
        shown = pd.concat([shown.assign(slate_id=shown.slate_id + f"-{n}") for n in range(4)])
        shown["click"] = rng.random(len(shown)) < 0.2 / (
            1 + np.exp(-shown.candidate_amount.fillna(0))
        )
        kept = shown.click | (shown.split == "test") | (rng.random(len(shown)) < 0.1)
        return shown.assign(w=np.where(shown.click | (shown.split == "test"), 1, 10))[kept]

    features = {"features": {"candidate": {"candidate_amount": "number"}}}
    project = make_shop(
        "evaluate", sampled, **CLICKS_ALONE, **features, **{"data.columns.weight": "w"}
    )
    assert pd.read_parquet(
        project.reports / "predictions.parquet"
    ).click_pred.mean() == pytest.approx(0.1, rel=0.12)


@pytest.mark.slow
def test_a_new_kind_from_one_file_trains_exports_and_serves_a_log_with_no_users(
    make_shop, monkeypatch
):
    def with_angles(shown):
        degrees = np.random.default_rng(0).uniform(0, 720, len(shown))
        click = np.cos(np.radians(degrees)) > np.random.default_rng(1).normal(size=len(shown))
        return shown.assign(heading=degrees, click=click).drop(columns=["user_id", "session_id"])

    monkeypatch.setitem(KINDS, "angle", Angle)
    settings = {
        "data": {"impressions": "shown.parquet", "columns": {"user": None}},
        "features": {"candidate": {"heading": "angle"}},
    }
    project = make_shop(edit=with_angles, **settings, **CLICKS_ALONE)
    assert measured(project)["auc"] > 0.7
    ranked = Ranker.load(project.archive).rank(
        None, [*"abc"], candidate={"heading": [180, 1080, 90]}
    )
    assert [item.item_id for item in ranked.items] == [*"bca"]
    frame = pd.DataFrame({"item_id": [*"ab"], "heading": [180, 0]})
    assert Ranker.load(project.archive).score(frame).score.is_monotonic_increasing


def test_a_time_that_is_none_is_named(shop):
    frame = pd.DataFrame({"item_id": ["a"], "user_id": ["u1"], "time": ["soon"]})
    with pytest.raises(SlaterankError, match="`time`"):
        Ranker.load(shop.root).score(frame)
