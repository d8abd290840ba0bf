"""`init` on what warehouses and trackers export: its draft reads them with no edit."""

import json

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from tests.project.test_draft import slates_of, table

from slaterank.project.drafting.draft import draft
from slaterank.project.proposal import for_logs, for_preset

pytestmark = pytest.mark.slow


def shown(shop):
    """Each slate with its items, and the items that were clicked."""
    for slate in slates_of(shop):
        items = slate["item_id"]
        clicked = [item for item, click in zip(items, slate["clicked"], strict=True) if click]
        yield {name: cells[0] for name, cells in slate.items()}, items, clicked


def ga4(shop):
    for row, items, clicked in shown(shop):
        visit = [{"key": "ga_session_id", "value": {"int_value": row["shown_at"]}}]
        keys = {"user_id": None, "user_pseudo_id": row["user_id"], "event_params": visit}
        keys |= {"event_date": "20231114", "device": {"category": row["device"]}}
        events = [("page_view", [], 0), ("view_item_list", items, 0)]
        for name, own, delay in events + [("select_item", [item], -2) for item in clicked]:
            fields = {"item_list_name": row["device"], "coupon": "(not set)"}
            listed = [
                fields | {"item_id": i, "price": int(i[1:]), "index": items.index(i)} for i in own
            ]
            time = (row["shown_at"] + delay) * 10**6
            yield keys | {"event_name": name, "event_timestamp": time, "items": listed}


def segment(shop):
    for number, (row, items, clicked) in enumerate(shown(shop)):
        keys = {"type": "track", "anonymousId": row["user_id"], "timestamp": row["shown_at"]}
        listed = {"list_id": "deals", "products": [{"product_id": item} for item in items]}
        yield keys | {
            "messageId": f"m{number}",
            "event": "Product List Viewed",
            "properties": listed,
        }
        for item in clicked:
            keys |= {"messageId": f"m{number}{item}", "timestamp": row["shown_at"] + 5}
            yield keys | {"event": "Product Clicked", "properties": {"product_id": item}}


def snowplow(shop):
    for row, items, clicked in shown(shop):
        for name, own, delay in ("impression", items, 0), ("click", clicked, 4):
            for item in own:
                keys = {"event": "struct", "event_id": f"{row['slate_id']}{name}{item}"}
                keys |= {"domain_userid": row["user_id"], "network_userid": f"n{row['user_id']}"}
                times = dict.fromkeys(
                    ["collector_tstamp", "derived_tstamp"], row["shown_at"] + delay
                )
                data = json.dumps({"data": {"sku": item}})
                yield keys | times | {"se_action": name, "unstruct_event": data}


@pytest.mark.parametrize("tracker", [ga4, segment, snowplow])
def test_a_stream_of_events(logs, shop, drafted, tracker):
    logs.write("stream", list(tracker(shop)))
    [task] = drafted("stream")["tasks"]
    assert (logs.summary["slates"], logs.summary["users"]) == (300, 20)
    rows = logs.rows("shown_at", "item_id", f"label_{task}")
    found = sorted((time.timestamp(), item, click) for time, item, click in rows)
    assert found == sorted(zip(shop["shown_at"], shop["item_id"], shop["clicked"], strict=True))


def test_queries_and_events_of_user_behavior_insights(logs, shop, drafted):
    queries, events = [], []
    for row, items, clicked in shown(shop):
        keys = {
            "query_id": row["slate_id"],
            "client_id": row["user_id"],
            "timestamp": row["shown_at"],
        }
        queries.append(keys | {"user_query": row["device"], "query_response_hit_ids": items})
        events.append(keys | {"action_name": "page_exit"})
        for item in clicked:
            attributes = {"object": {"object_id": item}, "position": {"ordinal": items.index(item)}}
            events.append(keys | {"action_name": "click", "event_attributes": attributes})
    logs.write("queries.json", queries)
    logs.write("events.json", events)
    assert list(drafted("queries.json", events="events.json")["tasks"]) == ["click"]
    assert sum(logs.rows("label_click")) == sum(shop["clicked"])


def test_a_stream_whose_showings_have_no_telling_name_is_asked_about(logs, shop):
    logs.write("logs.csv", table(shop | {"event": ["view", "view", "view", "buy"] * 300}))
    assert "`data.impression_types`" in draft("logs.csv", root=logs.project.root).unresolved[0]


@pytest.mark.parametrize(
    ("mark", "cell", "value", "keys"),
    [
        ("\t", '"Best of', '"Best of', {"quote": ""}),
        ("\t", r"a\tb\\", "a\tb\\", {"quote": "", "backslashes": True}),
        (",", r'"12\" vinyl"', '12" vinyl', {"backslashes": True}),
        (",", r"a\,b", "a,b", {"backslashes": True}),
        (",", r"c:\new", r"c:\new", None),
        ("\x01", '"a', '"a', {"quote": ""}),
    ],
)
def test_quotes_and_escapes(logs, shop, drafted, mark, cell, value, keys):
    shop["query"] = [cell if device == "phone" else "hat" for device in shop["device"]]
    logs.write("logs.csv", table(shop, mark))
    assert drafted()["data"].get("format") == keys
    assert set(logs.rows("query")) == {value, "hat"}


def test_a_word_for_nobody_and_an_hour_in_digits(logs, shop, drafted):
    shop["user_id"] = [user[1:] if int(user[1:]) > 9 else "NA" for user in shop["user_id"]]
    shop["shown_at"] = [f"240301{n // 60:02}" for n in range(1200)]
    logs.write("logs.csv", table(shop))
    assert drafted()["data"]["format"] == {"nulls": ["NA"], "time": "%y%m%d%H"}
    assert logs.counted("no user") == 600


def test_items_with_their_outcomes_after_a_dash(logs, shop, drafted):
    rows = [
        (row["user_id"], row["shown_at"], " ".join(f"{i}-{int(i in clicked)}" for i in items))
        for row, items, clicked in shown(shop)
    ]
    logs.write(
        "logs.csv",
        table(
            dict(zip(["user", "time", "impressions"], zip(*rows, strict=True), strict=True)), "\t"
        ),
    )
    drafted()
    assert sum(logs.rows("label_impressions_label")) == sum(shop["clicked"])


def test_outcomes_and_positions_are_told_by_their_values_too(logs, shop, drafted):
    clicks = shop.pop("clicked")
    del shop["watch_s"]
    shop |= {"clk": [click or "" for click in clicks], "n": [1, 2, 3, 4] * 300}
    shop["rank"] = [5000 + int(item[1:]) for item in shop["item_id"]]
    shop["long_view"] = [int(n % 7 == 0) for n in range(1200)]
    shop["sea_view"] = [int(item[-1] in "123") for item in shop["item_id"]]
    shop["saved_at"] = [t + 9 if n % 11 == 0 else "" for n, t in enumerate(shop["shown_at"])]
    logs.write("logs.csv", table(shop))
    values = drafted()
    assert list(values["tasks"]) == ["clk", "long_view", "saved_at"]
    assert values["data"]["columns"]["position"] == "n"
    assert list(values["features"]["item"]) == ["rank", "sea_view"]
    assert sum(logs.rows("label_clk")) == sum(clicks)
    assert sum(logs.rows("label_saved_at")) == 110


def test_a_feed_is_cut_by_time(logs, shop, drafted):
    del shop["slate_id"], shop["device"]
    shop["shown_at"] = [1000 * time + n % 4 for n, time in enumerate(shop["shown_at"])]
    logs.write("logs.csv", table(shop))
    assert drafted()["data"]["slate_gap"] == "1s"
    assert logs.summary["slates"] == 300


def test_a_reason_is_true(logs, csv):
    cells = {
        "user_id": "abcdefa",
        "item_id": "tuvwxyz",
        "shown_at": range(1700000000, 1700000700, 100),
    }
    logs.write("logs.csv", csv(**cells, clicked="0101010", tier="pqpqpqp", note=[""] * 7))
    findings = "\n".join(draft("logs.csv", root=logs.project.root).findings)
    assert "tier: left out: there are too few repeats" in findings
    assert "note: left out: it is empty" in findings


def test_what_the_user_has_placed_is_not_drafted_elsewhere(logs, shop):
    path = logs.write("logs.csv", table(shop))
    text = for_logs(path.parent, {"impressions": str(path)}, {"features.user.device": "text"}).text
    assert YAML().load(text)["features"]["context"] == {}


def test_the_preset_metarank_takes_its_features_from_the_file(logs):
    def event(kind, fields=(), **keys):
        listed = [{"name": name, "value": value} for name, value in dict(fields).items()]
        return {"event": kind, "timestamp": 1_700_000_000_000, "fields": listed} | keys

    events = [event("item", {"price": price}, item=item) for item, price in (("a", 3), ("b", 4))]
    events.append(event("ranking", id="r", user="u", items=[{"id": "a"}, {"id": "b"}]))
    events.append(event("interaction", type="purchase", ranking="r", item="a"))
    path = logs.write("events.jsonl", events)
    values = YAML().load(for_preset(path.parent, "metarank", str(path), {}).text)
    assert (values["features"]["item"], list(values["tasks"])) == (
        {"price": "number"},
        ["purchase"],
    )


def test_arrays_of_numpy_are_vectors_and_a_trackers_ids_no_features(logs, shop, drafted):
    shop["messageId"] = [f"m-{slate}" for slate in shop["slate_id"]]
    shop["anonymousId"] = [f"a-{user}" for user in shop["user_id"]]
    logs.write("logs.csv", table(shop))
    vectors = list(np.random.default_rng(0).normal(size=(30, 12)))
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(30)], "e": vectors})
    logs.write("items.csv", items.to_csv())
    features = drafted(items="items.csv")["features"]
    assert [*features["user"], *features["context"], *features["item"].values()] == [
        "device",
        "vector",
    ]
    assert logs.rows("e", side="item")[0] == pytest.approx(vectors[0], abs=1e-6)


def test_an_amount_is_an_items_own_and_never_its_orders_total(logs, shop, drafted):
    events = list(segment(shop))
    for row, _, clicked in (slate for slate in shown(shop) if slate[2]):
        products = [{"product_id": item, "price": int(item[1:])} for item in clicked]
        order = {"revenue": sum(each["price"] for each in products), "products": products}
        keys = {"type": "track", "anonymousId": row["user_id"], "timestamp": row["shown_at"] + 9}
        events.append(keys | {"event": "Order Completed", "properties": order})
    logs.write("stream", events)
    assert drafted("stream")["data"]["columns"]["event_value"] == "properties.products.price"
    bought = logs.rows("item_id", "label_order_completed", "label_order_completed_value")
    amounts = [(int(item[1:]), amount) for item, is_so, amount in bought if is_so]
    assert len(amounts) == sum(shop["clicked"])
    assert all(price == amount for price, amount in amounts)


def test_tabs_with_every_cell_quoted_and_a_null_that_is_not(logs, shop, drafted):
    rows = [list(shop), *zip(*shop.values(), strict=True)]
    lines = ["\t".join(f'"{cell}"' for cell in row) for row in rows]
    logs.write("logs.tsv", "\n".join([f'{lines[0]}\t"note"', *(f"{x}\t\\N" for x in lines[1:])]))
    drafted("logs.tsv")
    assert sorted(logs.rows("item_id")) == sorted(shop["item_id"])


def test_a_nul_in_a_value_stays_text(logs, shop, drafted):
    events = list(segment(shop))
    logs.write(
        "stream", [e | {"event": e["event"].replace("Clicked", "Clicked\0")} for e in events]
    )
    [task] = drafted("stream")["tasks"]
    assert sum(logs.rows(f"label_{task}")) == sum(shop["clicked"])
