"""What every kind does, on every side."""

import json
import math

import pandas as pd
import pyarrow.parquet as pq
import pytest

from slaterank import Ranker, SlaterankError
from slaterank.features.encoding import Encoder, Side
from slaterank.features.kinds import KINDS
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.materialize import materialize
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow

# For each kind: its name in the shop, values that are taken however odd, and ones that are not.
CASES = {
    "category": ("group", ["never seen", "", True, 1e300, "x" * 200_000], [["a"], "x" * 200_001]),
    "categories": ("tags", [[], ["never seen", None], ["t"] * 2000], ["t", ["t"] * 2001]),
    "number": ("amount", [1e308, -1e308, 5e-324, "7", "", True], ["seven", [1]]),
    "text": ("words", ["", "?!", "never seen", 7, "a b " * 2500], [["a"], "x" * 10_001]),
    "vector": ("photo", [[], [0] * 4, [1e30] * 4, [1e-45, 0, 0, 0]], [[1] * 5, [1e39] * 4, "v"]),
    "time": ("since", ["0001-01-02", "9999-12-30T00:00:00Z", 1.7e12, ""], ["soon", 5, [1]]),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_side = pytest.mark.parametrize("side", ["context", "candidate"])


@pytest.fixture(scope="module")
def ranker(shop):
    return Ranker.load(shop.root)


def score(ranker, side, name, value):
    sent = {f"{side}_{name}": [value] if side == "candidate" else value}
    return ranker.rank("u1", ["i1"], time="2026-01-01", **{side: sent}).items[0].score


@each_kind
@each_side
def test_missing_unseen_and_extreme_values_get_finite_scores(ranker, kind, side):
    name, odd, _ = CASES[kind]
    assert all(math.isfinite(score(ranker, side, name, value)) for value in odd)
    assert (
        score(ranker, side, name, None)
        == ranker.rank("u1", ["i1"], time="2026-01-01").items[0].score
    )


@each_kind
@each_side
def test_a_wrong_value_is_refused_by_name_in_requests_and_in_feedback(shop, ranker, kind, side):
    name, _, wrong = CASES[kind]
    with LiveFeedback(shop, None) as live:
        for value in wrong:
            with pytest.raises(SlaterankError, match=f"`{side}.{side}_{name}`"):
                score(ranker, side, name, value)
            item, slate = {"item_id": "i1"}, {"slate_id": "s"}
            (item if side == "candidate" else slate)[side] = {f"{side}_{name}": value}
            with pytest.raises(SlaterankError, match=rf"`slates\[0\].*{side}.{side}_{name}`"):
                live.post(json.dumps({"slates": [slate | {"items": [item]}]}).encode())


@each_kind
def test_a_value_is_encoded_alike_from_a_table_and_from_json(shop, kind):
    name = f"candidate_{CASES[kind][0]}"
    side = Side([f for f in Encoder.load(shop.encoded).candidate if f.column == name])
    keys = ["slate_id", "item_id"]
    given = pd.read_parquet(shop.root / "shown.parquet").sort_values(keys)[name][:300]
    sent = json.loads(given.to_json(orient="values", date_format="iso", double_precision=15))
    stored = pq.read_table(shop.impressions).sort_by([(k, "ascending") for k in keys])
    parsed = KINDS[kind].parse(sent, None)
    found, expected = side.of_values(lambda _: parsed, 300), side.of_table(stored.slice(0, 300))
    assert (found.codes == expected.codes).all()
    assert found.floats == pytest.approx(expected.floats, abs=1e-6, nan_ok=True)


def test_redis_gives_the_scores_that_the_files_do(shop, ranker, redis_url):
    materialize(shop, Snapshot(shop.root), redis_url)
    online = Ranker.load(shop.archive, redis_url)
    for user in ("u1", "u2", "u3", "nobody"):
        offline, served = (
            each.rank(user, top_k=600, time="2026-01-01") for each in (ranker, online)
        )
        assert {i.item_id: i.score for i in served.items} == pytest.approx(
            {i.item_id: i.score for i in offline.items}, abs=1e-6
        )
