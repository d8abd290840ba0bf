"""Posts that add, change and retire items, and change users."""

import json
import shutil

import pandas as pd
import pytest
import redis

from slaterank import Ranker
from slaterank.config import load_params
from slaterank.features.messages import RequestError
from slaterank.folder import Project
from slaterank.pipeline.stages import Stage
from slaterank.serving.bulk import score_file
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.materialize import materialize
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow


@pytest.fixture
def project(planted, tmp_path):
    return Project(shutil.copytree(planted.root, tmp_path / "shop", symlinks=True))


@pytest.fixture
def live(project, redis_url):
    materialize(project, Snapshot(project.root), redis_url)
    return LiveFeedback(project, redis_url)


def post(live, **body):
    return live.post(json.dumps(body).encode())


def item(name, retired=None, **attributes):
    return {"item_id": name, "attributes": attributes, "retired": retired}


def found(ranker, **where):
    ranker.refresh()
    return {each.item_id for each in ranker.rank("u1", top_k=999, filter=where).items}


@pytest.mark.usefixtures("either_log")
def test_changes_reach_a_ranker_and_outlast_redis_and_a_new_snapshot(project, live, redis_url):
    ranker = Ranker.load(project.root, redis_url)
    changes = [item("new", brand="b9", price=7777), item("i1", price=7777), item("i2", True)]
    changes += [item("i1", price=1), item("i1", price=7777), item("i3", True), item("i3", False)]
    assert post(
        live, items=changes, users=[{"user_id": "u1", "attributes": {"region": "E"}}]
    ).applied

    def check(ranker):
        assert found(ranker, price=7777) == {"new", "i1"}
        assert found(ranker, price=7777, brand="b1") == {"i1"}
        assert found(ranker, item_id=["i2", "i3"]) == {"i3"}
        assert not ranker.rank("u1", ["i2"]).items
        assert ranker.features.user("u1")["region"] == "E"

    check(ranker)
    redis.from_url(redis_url).flushall()
    assert live.catch_up()
    check(Ranker.load(project.root, redis_url))

    for stage in Stage.INGEST, Stage.VALIDATE, Stage.FEATURES:
        stage.run(project, load_params(project.params_file))
    FeedbackLog(project).trim(0, FeedbackLog(project).last_number())
    redis.from_url(redis_url).flushall()
    materialize(project, Snapshot(project.root), redis_url)
    check(Ranker.load(project.root, redis_url))
    check(Ranker.load(project.root))


def test_training_has_a_change_from_its_time_on(project, live):
    before = pd.read_parquet(project.profiles("item")).query("item_id == 'i1'").iloc[0]
    post(
        live,
        items=[item("i1", price=9.5, tags=["a b", "c"]), item("i1", brand=None, in_stock=False)],
    )
    Stage.INGEST.run(project, load_params(project.params_file))
    rows = pd.read_parquet(project.profiles("item")).query("item_id == 'i1'")
    assert rows.price.tolist() == [before.price, 9.5, 9.5]
    assert rows.brand.tolist() == ["b1", "b1", None]
    assert (list(rows.tags.iloc[2]), rows.in_stock.iloc[2]) == (["a b", "c"], "false")
    assert (pd.Timestamp.now("UTC") - rows.event_timestamp.iloc[1]).total_seconds() < 3600


def test_a_wrong_attribute_is_named_and_nothing_is_stored(project, live):
    for change in item("i1", prize=1), item("i1", price="dear"):
        with pytest.raises(RequestError, match=r"`items\[1\].attributes.pri"):
            post(live, items=[item("i0", price=1), change])
    assert not FeedbackLog(project).last_number()


def test_a_file_is_scored_as_the_service_would(project, live, redis_url, tmp_path, monkeypatch):
    monkeypatch.setattr("slaterank.serving.bulk.PIECE_ROWS", 7)
    slate = {
        "slate_id": "s",
        "user_id": "u1",
        "items": [{"item_id": "i1", "outcomes": {"click": 1}}],
    }
    post(live, slates=[slate], items=[item("i1", brand="b0")])
    live.catch_up()
    rows = [
        (u, i, d, n)
        for i in ("i1", "i2", "=new")
        for u in ("u2", "u1", None)
        for d, n in (("phone", 0), (None, 30))
    ]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "device", "discount"])
    frame.to_csv(tmp_path / "pairs.csv", index=False)
    now = pd.Timestamp.now("UTC").timestamp()
    expected = Ranker.load(project.root, redis_url).score(frame.assign(time=now))
    for out in tmp_path / "out.parquet", tmp_path / "out.csv":
        assert score_file(project, str(tmp_path / "pairs.csv"), out, now) == len(rows)
    scored = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(scored, expected[scored.columns], atol=1e-5)
    assert list(scored) == ["user_id", "item_id", "score", "click_pred", "buy_pred"]
    assert pd.read_csv(tmp_path / "out.csv").item_id.iloc[-1] == "'=new"
