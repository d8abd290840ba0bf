"""What `slaterank init` takes each column for."""

import pytest
from ruamel.yaml import YAML

from slaterank.config import parse_params
from slaterank.config.data import Data
from slaterank.pipeline import ingest
from slaterank.project.drafting.draft import draft
from slaterank.project.drafting.signs import sign_of

NAMES = {"slate_id": "Page View", "user_id": "shopper", "item_id": "sku", "shown_at": "ts"}


@pytest.fixture
def drafted(logs):
    """The draft's values. Only `asked` may be open, and `ingest` must take it as it stands."""

    def make(impressions="logs.csv", asked=(), **tables):
        result = draft(impressions, root=logs.project.root, **tables)
        assert [line.split("`")[1] for line in result.unresolved] == list(asked)
        values = YAML(typ="safe", pure=True).load(result.text)
        ingest.run(logs.project, parse_params(values))
        return values

    return make


def table(columns, delimiter=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def slates_of(shop):
    return [{name: cells[n : n + 4] for name, cells in shop.items()} for n in range(0, 1200, 4)]


def test_roles_features_and_tasks(logs, shop, drafted):
    columns = {NAMES.get(name, name): cells for name, cells in shop.items()}
    columns |= {
        "slot": [1, 2, 3, 4] * 300,
        "tier: <b>": [user[-1] + "x" for user in shop["user_id"]],
    }
    logs.write("logs.csv", table(columns))
    items = range(30)
    skus = {"id": [f"i{n}" for n in items], "name": [f"Thing {n}" for n in items]}
    skus |= {"price": [n + 0.5 for n in items], "tags": [f"t{n % 3}|t{n % 5}" for n in items]}
    skus |= {"aisle": [f"0{n % 4}" for n in items], "total_clicks": list(items)}
    logs.write("skus.csv", table(skus, ";"))
    values = drafted(items="skus.csv")
    assert values["data"]["columns"] == {
        "user": "shopper",
        "item": "sku",
        "time": "ts",
        "slate": "Page View",
        "position": "slot",
        "item_key": "id",
    }
    assert values["features"] == {
        "user": {"tier: <b>": "category"},
        "item": {"aisle": "category", "price": "number", "tags": "categories"},
        "context": {"device": "category"},
    }
    assert values["tasks"] == {
        "clicked": {"column": "clicked", "kind": "binary"},
        "watch_s": {"column": "watch_s", "kind": "regression", "given": "clicked"},
    }


def test_no_outcome_is_a_feature_whatever_its_name(logs, shop, drafted):
    totals = [sum(slate["clicked"]) for slate in slates_of(shop) for _ in range(4)]
    hidden = {"x1": totals, "x2": ["abc"[click] for click in shop["clicked"]]}
    hidden |= {"x3": [int(n == 7) for n in range(1200)], "x4": shop.pop("watch_s")}
    logs.write("logs.csv", table(shop | hidden))
    values = drafted(asked=["tasks.x4.score_weight"])
    assert values["features"] == {"user": {}, "item": {}, "context": {"device": "category"}}


def test_what_cannot_be_told_is_asked_for(logs, shop):
    columns = {"a": shop["user_id"], "b": shop["item_id"], "when": ["03/04/2024"] * 1200}
    logs.write("logs.csv", table(columns | {"p": shop["clicked"], "q": shop["clicked"][::-1]}))
    result = draft("logs.csv", root=logs.project.root)
    for key in "data.columns.user", "data.columns.item", "data.format.time", "tasks":
        assert any(f"`{key}`" in line for line in result.unresolved)
    values = YAML(typ="safe", pure=True).load(result.text)
    assert (values["data"]["columns"], values["tasks"]) == ({"time": "when"}, {})

    declared = Data(columns={"user": "a", "item": "b"}, format={"time": "%d/%m/%Y"})
    assert len(draft("logs.csv", root=logs.project.root, declared=declared).unresolved) == 1


@pytest.mark.parametrize(
    ("sign", "names"),
    [
        (1, "click is_clicked click_flag addToCart add_to_cart watch_s Purchase thumbs_up view"),
        (-1, "dislike hated Hide skipped report returned refund unsubscribe bounce is_disliked"),
        (-1, "thumbs_down notInterested not_clicked unlike unfollow show_less DOWNVOTE"),
        (
            0,
            "x swipe_left comment feedback display not_skipped report_download remove_from_cart 踩",
        ),
    ],
)
def test_the_sign_of_an_outcome_is_read_from_its_name(sign, names):
    assert {name: sign_of(name) for name in names.split()} == dict.fromkeys(names.split(), sign)


def test_an_unwanted_column_lowers_the_score_and_comes_last(logs, shop, drafted):
    shop["skipped"] = [1 - click for click in shop["clicked"]]
    shop["hidden"] = [int(n % 7 == 0) for n in range(1200)]
    shop["free_returns"] = [int(item[-1] in "123") for item in shop["item_id"]]
    shop["liked"] = shop.pop("clicked")
    logs.write("logs.csv", table(shop))
    values = drafted()
    weights = [(name, task.get("score_weight")) for name, task in values["tasks"].items()]
    assert weights == [("liked", None), ("watch_s", None), ("skipped", -1), ("hidden", -1)]
    assert "free_returns" in values["features"]["item"]


def weights_and_questions(logs, **tables):
    result = draft("logs.csv", root=logs.project.root, **tables)
    tasks = YAML(typ="safe", pure=True).load(result.text)["tasks"]
    asked = [name for name in tasks if f"`tasks.{name}.score_weight`" in str(result.unresolved)]
    return [(name, task.get("score_weight")) for name, task in tasks.items()], asked


def test_an_event_of_unknown_sign_has_no_weight_and_is_asked_about(logs, shop):
    del shop["clicked"], shop["watch_s"]
    logs.write("logs.csv", table(shop))
    events = [
        {"slate_id": shop["slate_id"][n], "item_id": shop["item_id"][n], "type": kind}
        | ({"amount": -n} if kind == "refund" else {})
        for kind, step in (("refund", 3), ("swipe", 5), ("rating", 7), ("purchase", 11))
        for n in range(0, 1200, step)
    ]
    logs.write("events.jsonl", events)
    weights, asked = weights_and_questions(logs, events="events.jsonl")
    assert weights == [
        ("purchase", None),
        ("swipe", 0),
        ("rating", 0),
        ("refund", -1),
        ("refund_value", 0),
    ]
    assert asked == ["swipe", "rating", "refund_value"]


@pytest.mark.parametrize(("file", "weight"), [("clicks", None), ("hides", -1), ("events", 0)])
def test_events_of_no_type_take_the_sign_of_their_file(logs, shop, file, weight):
    del shop["clicked"], shop["watch_s"]
    logs.write("logs.csv", table(shop))
    logs.write(f"{file}.csv", table({key: shop[key][::5] for key in ("slate_id", "item_id")}))
    assert weights_and_questions(logs, events=f"{file}.csv")[0] == [("event", weight)]


def test_a_lone_flag_of_unknown_sign_is_asked_about(logs, shop):
    shop["y"] = shop.pop("clicked")
    del shop["watch_s"]
    logs.write("logs.csv", table(shop))
    assert weights_and_questions(logs) == ([("y", 0)], ["y"])


def test_ratings(logs, shop, drafted):
    stars = [n * 7 % 5 + 1 for n in range(1200)]
    columns = {"userId": shop["user_id"], "movieId": shop["item_id"], "rating": stars}
    logs.write("logs.csv", table(columns | {"timestamp": range(1_700_000_000, 1_700_001_200)}))
    values = drafted()
    assert values["data"]["slate_size"] == 20
    assert values["tasks"] == {
        "like": {"column": "rating", "kind": "binary", "threshold": 4},
        "rating": {"column": "rating", "kind": "graded"},
    }


@pytest.mark.parametrize("name", ["logs.csv", "logs.jsonl"])
def test_a_row_per_slate(logs, shop, drafted, name):
    rows = [
        {"request": slate["slate_id"][0], "member": slate["user_id"][0]}
        | {"at": slate["shown_at"][0], "device": slate["device"][0], "products": slate["item_id"]}
        | {"taps": [i for i, c in zip(slate["item_id"], slate["clicked"], strict=True) if c]}
        for slate in slates_of(shop)
    ]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    columns |= {key: [";".join(cell) for cell in columns[key]] for key in ("products", "taps")}
    logs.write(name, rows if name == "logs.jsonl" else table(columns))
    values = drafted(name)
    assert (values["data"]["row"], values["data"]["columns"]["slate"]) == ("slate", "request")
    assert values["features"]["context"] == {"device": "category"}
    assert sum(logs.rows("label_taps")) == sum(shop["clicked"])


def test_events_and_dated_users(logs, shop, drafted):
    clicked, watch = shop.pop("clicked"), shop.pop("watch_s")
    logs.write("logs.csv", table(shop))
    events = [
        {"slate_id": shop["slate_id"][n], "product": shop["item_id"][n], "action": action}
        | ({"seconds": watch[n]} if action == "play" else {})
        for n in range(1200)
        for action in ["click", "play"][: clicked[n] * (1 + n % 2)]
    ]
    logs.write("events.jsonl", events)
    logs.write("users.csv", "user_id,updated,plan\nu0,2020-01-01,free\nu0,2021-01-01,paid\n")
    values = drafted(events="events.jsonl", users="users.csv")
    assert values["tasks"] == {
        "click": {"column": "click", "kind": "binary"},
        "play": {"column": "play", "kind": "binary"},
        "play_value": {"column": "play", "kind": "regression", "given": "play"},
    }
    assert sum(logs.rows("label_click")) == sum(clicked)
    assert logs.rows("plan", side="user")[:2] == ["free", "paid"]
