"""Rules, weights, reasons and receipts."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.planted import ITEMS, catalogue, offered

from slaterank import Ranker
from slaterank.config.rules import Rules
from slaterank.evaluation.worth import measure_worth
from slaterank.features.messages import RequestError
from slaterank.features.source import FeaturesUnavailableError
from slaterank.ranking.receipts import Placer, Receipt
from slaterank.training.checkpoint import Checkpoint
from slaterank.training.dataset import Dataset

pytestmark = pytest.mark.slow

NOW = {"time": 1_703_000_000}
FACTS = catalogue().set_index("item_id", drop=False).to_dict("index")
IDS = st.sampled_from([*list(FACTS)[:40], "stranger"])
VALUES = {
    "brand": st.sampled_from(["b0", "b1", "b2", None]),
    "tags": st.sampled_from(["x", "y", None]),
    "in_stock": st.booleans(),
    "item_id": IDS,
}
BOUNDS = st.fixed_dictionaries({}, optional=dict.fromkeys(("min", "max"), st.integers(5, 40)))
WHERE = st.fixed_dictionaries(
    {},
    optional={"price": BOUNDS}
    | {
        name: value | st.lists(value, max_size=3) | st.fixed_dictionaries({"not": st.lists(value)})
        for name, value in VALUES.items()
    },
)
RULES = st.fixed_dictionaries(
    {},
    optional={
        "filter": WHERE,
        "exclude_seen": st.sampled_from(["shown", "click", "buy"]),
        "boost": st.lists(st.fixed_dictionaries({"where": WHERE, "by": st.sampled_from([0.3, 4])})),
        "pin": st.permutations(range(12)).flatmap(
            lambda places: st.lists(IDS, max_size=3).map(
                lambda ids: dict(zip(ids, places, strict=False))
            )
        ),
        "weights": st.fixed_dictionaries({"click": st.sampled_from([-1, 1]), "buy": st.just(5)}),
    },
)


@pytest.fixture(scope="module")
def ranker(planted):
    return Ranker.load(planted.root)


@pytest.fixture(scope="module")
def past(planted):
    """The impressions of a user who has fewer than a history keeps."""
    shown = pd.read_parquet(planted.impressions)
    return shown[shown.user_id == shown.user_id.value_counts().idxmin()]


def holds(item, where):
    def has(name, wanted):
        value = FACTS.get(item, {"item_id": item}).get(name)
        own = (value if isinstance(value, list) else [value]) or [None]
        return any(each in own for each in (wanted if isinstance(wanted, list) else [wanted]))

    def meets(name, asked):
        if not isinstance(asked, dict):
            return asked is None or has(name, asked)
        price = FACTS.get(item, {}).get("price", np.nan)
        within = all(
            price >= n if key == "min" else price <= n for key, n in asked.items() if key != "not"
        )
        return within and not has(name, asked.get("not", []))

    return all(meets(name, asked) for name, asked in where.items())


def by_hand(plain, rules, past):
    """The scores of the items that may be shown, in the order of the request."""
    seen = {"shown": past, "click": past[past.label_click == 1], "buy": past[past.label_buy == 1]}
    left_out = set(seen[rules["exclude_seen"]].item_id) if "exclude_seen" in rules else ()
    weights, scores = rules.get("weights", {"click": 1, "buy": 1}), {}
    for item, p in plain.items():
        if item not in left_out and holds(item, rules.get("filter", {})):
            scores[item] = p["click"] * (weights["click"] + weights["buy"] * p["buy"])
            for boost in rules.get("boost", []):
                if holds(item, boost["where"]):
                    scores[item] *= boost["by"] ** np.sign(scores[item])
    return scores


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(IDS, min_size=15, unique=True), RULES, st.integers(0, 14))
def test_any_mix_of_rules_is_as_a_plain_reference_has_it(ranker, past, items, rules, size):
    user = past.user_id.iloc[0]
    plain = {i.item_id: i.predictions for i in ranker.rank(user, items, **NOW).items}
    scores = by_hand({item: plain[item] for item in items}, rules, past)
    pins = {item: place for item, place in rules.get("pin", {}).items() if item in scores}
    expected = sorted((item for item in scores if item not in pins), key=lambda i: -scores[i])
    for item in sorted(pins, key=pins.get):
        expected.insert(pins[item], item)

    answer = ranker.rank(user, items, top_k=size, **NOW, **rules)
    assert [i.item_id for i in answer.items] == expected[:size]
    assert [i.score for i in answer.items] == pytest.approx(
        [scores[i] for i in expected[:size]], 1e-3
    )
    assert answer.unmet == [f"pin.{item}" for item in rules.get("pin", {}) if item not in scores]

    slate = [
        i.item_id for i in ranker.rank(user, items, None, 0, size + 1, 2, **NOW, **rules).items
    ]
    assert set(slate) <= set(scores)
    assert len(set(slate)) == len(slate) <= size + 1
    for item, place in pins.items():
        assert (item in slate) == (place <= size)
        assert place >= len(slate) - len(pins) or slate[place] == item
    brands = Counter(FACTS[item]["brand"] for item in slate if item in FACTS)
    assert all(brands[FACTS[i]["brand"]] <= 2 for i in slate if i in FACTS and i not in pins)


def test_a_boost_holds_in_a_slate(ranker):
    boost = [{"where": {"brand": "b3"}, "by": 100}]
    slate = ranker.rank("u1", slate_size=5, boost=boost).items
    assert {FACTS[item.item_id]["brand"] for item in slate} == {"b3"}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"filter": {"brnad": "b1"}}, "`filter.brnad` is no attribute"),
        ({"filter": {"brand": [], "prize": None}}, "`filter.prize`"),
        ({"boost": [{"where": {"colour": "red"}, "by": 2}]}, r"`boost\[0\].where.colour`"),
        ({"boost": [{"where": {}, "by": 0}]}, r"boost\[0\].by"),
        ({"filter": {"brand": {"max": 3}}}, "`filter.brand`: `min` and `max` are for numbers"),
        ({"filter": {"price": "cheap"}}, "`filter.price`"),
        ({"exclude_seen": "purchase"}, "known: shown, click, buy"),
        ({"pin": {"i1": 0, "i2": 0}}, "one place to two items"),
        ({"weights": {"like": 1}}, "`weights.like` is not a task"),
        ({"explain": True, "top_k": 500}, "`explain` is for at most"),
    ],
)
def test_a_mistake_is_named(ranker, rules, words):
    with pytest.raises(RequestError, match=words):
        ranker.rank("u1", ["i1", "i2"], **rules)


def test_a_request_adds_to_the_default_filter_and_may_lift_it(ranker, monkeypatch):
    monkeypatch.setattr(ranker, "rules", Rules(filter={"in_stock": True, "gone": 1}))

    def stocked(**where):
        answer = ranker.rank("u1", top_k=ITEMS, filter=where)
        assert answer.unmet == ["filter.gone"]
        return {FACTS[item.item_id]["in_stock"] for item in answer.items}

    assert stocked() == stocked(brand="b1") == {True}
    assert stocked(in_stock=None) == {True, False}


def test_a_rule_that_needs_the_store_says_when_it_is_away(ranker):
    class Away:
        def user(self, _=None):
            raise FeaturesUnavailableError

        changed_items = user

    answer = Ranker(ranker.model, Away()).rank(
        "u1", ["i1"], filter={"in_stock": True}, exclude_seen="buy"
    )
    assert (answer.degraded, answer.items, answer.unmet) == (
        True,
        [],
        ["filter.in_stock", "exclude_seen"],
    )


def test_the_first_reason_is_the_planted_cause(ranker):
    rng, named = np.random.default_rng(2), {"brand": [], "discount": []}
    for user in range(40):
        items, sent = offered(rng, 40)
        ids = [f"i{item}" for item in items]
        causes = {"brand": items % 6 == 0, "discount": sent["discount"] > 0}
        for item in ranker.rank(
            f"u{user}", ids, candidate=sent, top_k=10, explain=True, **NOW
        ).items:
            own = [name for name, has in causes.items() if has[ids.index(item.item_id)]]
            if len(own) == 1:
                named[own[0]].append(
                    item.reasons[0].feature == own[0] and item.reasons[0].effect > 0
                )
    assert min(map(len, named.values())) > 100
    assert min(map(np.mean, named.values())) >= 0.9


def test_reasons_name_rules_and_change_no_score(ranker):
    rules = {"pin": {"i1": 0}, "boost": [{"where": {"item_id": "i2"}, "by": 50}]} | NOW
    plain, told = (
        ranker.rank("u1", ["i0", "i1", "i2"], explain=e, **rules).items for e in (False, True)
    )
    assert [item.reasons[0].feature for item in told] == ["pin", "boost", "brand"]
    assert [item.score for item in told] == [item.score for item in plain]


def test_the_report_tells_what_counts_from_what_could_go(planted, ranker):
    twin, data = Checkpoint.load(planted.checkpoint), Dataset.load(planted.encoded)
    worth = {one.name: one for one in measure_worth(twin, data, ranker.model.schema)}
    assert set(list(worth)[:2]) == {"brand", "discount"}
    assert min(worth[name].fall.low for name in ("brand", "discount")) > 0.02
    assert max(abs(worth[name].fall.value) for name in ("shipping", "region", "device")) < 0.01


def test_a_receipt_holds_the_answer_and_no_id(ranker):
    rules = {"pin": {"i7": 0}, "boost": [{"where": {"item_id": "i8"}, "by": 99}]}
    answer = ranker.rank("u1", ["i6", "i7", "i8"], **rules)
    receipt = Receipt.parse(answer.receipt)
    assert receipt.version == answer.model_version
    assert list(receipt.placers) == [Placer.PIN, Placer.BOOST, Placer.RANKER]
    assert receipt.places(["i6", "other", "i7"]) == [2, None, 0]
    expected = [list(item.predictions.values()) for item in answer.items]
    np.testing.assert_allclose(receipt.predicted, expected, rtol=0.004)
    for changed in "", "é", answer.receipt[:-3], answer.receipt.swapcase():
        assert Receipt.parse(changed) is None


def test_a_yes_matches_however_it_is_written(ranker):
    assert (
        ranker.rank("u1", filter={"in_stock": 1}, **NOW).items
        == ranker.rank("u1", filter={"in_stock": True}, **NOW).items
        != []
    )
