"""The attributes of users and items."""

import random
from datetime import UTC, datetime

import pytest

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ITEMS = {"data.items": "items.csv", "features.item": {"price": "number"}}


def day(number):
    return datetime(2024, 3, number, tzinfo=UTC)


def test_an_item_missing_from_its_table_is_kept_and_its_share_reported(logs, csv):
    logs.write("items.csv", "sku,price\na,1\na,1\nb,2\nc,3\nnever shown,4\n")
    logs.ingest(csv(item_id="abcd"), **ITEMS, **{"data.columns.item_key": "sku"})
    assert logs.rows("item_id") == ["a", "b", "c", "d"]
    prices = {"a": 1, "b": 2, "c": 3, "d": None, "never shown": 4}
    assert logs.rows(side="item") == [(item, EPOCH, price) for item, price in prices.items()]
    assert logs.counted("(25.0%) were kept with unknown attributes") == 1
    assert logs.counted("repeated rows of items") == 1


def test_several_rows_of_an_id_must_be_dated(logs, csv):
    logs.write("items.csv", "item_id,since,price\na,2024-03-05,2\na,2024-03-02,1\n")
    problem = logs.refusal(csv(item_id="a"), **ITEMS)
    assert "rows 2, 3: 'a' has rows that differ" in problem
    assert "`data.columns.item_time`" in problem
    logs.ingest(**ITEMS, **{"data.columns.item_time": "since"})
    assert logs.rows(side="item") == [("a", day(2), 1), ("a", day(5), 2)]
    assert logs.counted("has only later rows") == 1


def test_attributes_in_the_logs_change_when_they_were_seen_to_and_join_the_table(logs, csv):
    logs.write("items.csv", "item_id,since,price\na,2024-03-01,1\na,2024-03-04,2\n")
    text = csv(
        item_id="aaaa", shown_at=[*map(day, (1, 2, 3, 5))], badge=["new", "new", "hot", "new"]
    )
    features = {"features.item": {"badge": "category", "price": "number"}}
    logs.ingest(text, **ITEMS | features, **{"data.columns.item_time": "since"})
    assert logs.rows(side="item") == [
        ("a", EPOCH, "new", None),
        ("a", day(1), "new", 1),
        ("a", day(3), "hot", 1),
        ("a", day(4), "hot", 2),
        ("a", day(5), "new", 2),
    ]


def test_a_feature_that_no_file_has_is_named(logs, csv):
    logs.write("items.csv", "item_id,cost\na,1\n")
    problem = logs.refusal(csv(item_id="a"), **ITEMS)
    assert "items.csv has no column `price`, only 'item_id', 'cost'" in problem


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize("kind", ["number", "category"])
def test_a_value_of_each_showing_is_no_attribute(logs, shop, csv, side, kind):
    draw = random.Random(0)
    own = {id_: draw.gauss(0, 2) for id_ in shop[f"{side}_id"]}
    shown = list(zip(shop[f"{side}_id"], shop["slate_id"], strict=True))
    score = {key: round(own[key[0]] + draw.gauss(0, 1), 2 * (kind == "number")) for key in shown}
    log = csv(**shop, score=[score[key] for key in shown])
    assert "`features.candidate`" in logs.refusal(log, **{f"features.{side}.score": kind})


@pytest.mark.parametrize("kind", ["number", "category"])
def test_a_price_that_changes_slowly_is_an_attribute(logs, shop, csv, kind):
    price = [int(item[1:]) + 3 * (row // 200) for row, item in enumerate(shop["item_id"])]
    logs.ingest(csv(**shop, price=price), **{"features.item.price": kind}).validate()
    assert len(logs.rows("price", side="item")) > 5 * 30
