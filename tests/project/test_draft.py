"""What `slaterank init` takes each column for."""

from datetime import UTC, datetime

import numpy as np
import pytest
from ruamel.yaml import YAML

from slaterank.config.data import Data
from slaterank.errors import SlaterankError
from slaterank.project.drafting import sample
from slaterank.project.drafting.draft import draft
from slaterank.project.drafting.signs import sign_of

pytestmark = pytest.mark.slow

NAMES = {"slate_id": "Page View", "user_id": "shopper", "item_id": "sku", "shown_at": "ts"}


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
        "item": {"aisle": "category", "name": "text", "price": "number", "tags": "categories"},
        "context": {"device": "category"},
        "candidate": {},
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
    features = drafted(asked=["tasks.x4.score_weight", "features.candidate"])["features"]
    assert [name for side in features.values() for name in side] == ["device"]


def test_what_cannot_be_told_is_asked_for(logs, shop):
    columns = {"a": shop["user_id"], "b": shop["item_id"], "when": ["03/04/2024"] * 1200}
    logs.write("logs.csv", table(columns | {"p": shop["clicked"], "q": shop["clicked"][::-1]}))
    result = draft("logs.csv", root=logs.project.root)
    for key in "data.columns.user", "data.columns.item", "data.format.time", "tasks":
        assert any(f"`{key}`" in line for line in result.unresolved)
    values = YAML(typ="safe", pure=True).load(result.text)
    assert (values["data"]["columns"], values["tasks"]) == ({"time": "when"}, {})

    declared = Data(columns={"user": "a", "item": "b"}, format={"time": "%d/%m/%Y"})
    asked = draft("logs.csv", root=logs.project.root, declared=declared).unresolved
    assert [line.split("`")[1] for line in asked] == ["tasks", "features.candidate"]


@pytest.mark.parametrize("name", ["clicked", "watch_s"])
def test_an_outcome_with_many_bad_cells_is_refused_by_its_first(logs, shop, drafted, name):
    shop[name] = ["oops" if n % 20 == 3 else cell for n, cell in enumerate(shop[name])]
    logs.write("logs.csv", table(shop))
    with pytest.raises(SlaterankError, match=rf"column `{name}`, rows 5, 25, .*: 'oops' is not"):
        drafted()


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
        "play": {"column": "play", "kind": "binary", "given": "click"},
        "play_value": {"column": "play", "kind": "regression", "given": "play"},
    }
    assert sum(logs.rows("label_click")) == sum(clicked)
    assert logs.rows("plan", side="user")[:2] == ["free", "paid"]


def per_slate(cells):
    return [cell for cell in cells for _ in range(4)]


def noise(seed):
    return np.random.default_rng(seed).random(1200).round(4)


@pytest.mark.parametrize("name", ["items.csv", "items.parquet"])
def test_text_vectors_and_times(logs, shop, drafted, name):
    shop["query"] = per_slate(np.random.default_rng(1).choice(["shoes", "hats"], 300))
    shop["query_type"] = [query[0] for query in shop["query"]]
    logs.write("logs.csv", table(shop))
    numbers = range(30)
    vectors = [[n / 7, -0.25, 1e-5] for n in numbers]
    items = {
        "item_id": [f"i{n}" for n in numbers],
        "title": [f"Shoe, red | {n}" for n in numbers],
        "blurb": [f"A fine thing of size {n}" for n in numbers],
        "説明": [f"とても軽い赤い靴{n}" for n in numbers],
        "brand_name": [f"House of {n % 3}" for n in numbers],
        "e": vectors,
        "spaced": [" ".join(map(str, vector)) for vector in vectors],
        "shelves": [[n % 3, n % 5] for n in numbers],
        "sizes": [[0.5] * (2 + n % 3) for n in numbers],
        "first": [f"2023-01-{n + 1:02}" for n in numbers],
        "listed_on": [20230101 + n for n in numbers],
        "created": [1_600_000_000 + n for n in numbers],
        "maker_id": [1_600_000_000 + n % 3 for n in numbers],
        "updated_at": [f"2024-01-{n + 1:02}" for n in numbers],
    }
    logs.write(name, items if name.endswith("parquet") else table(items, "\t"))
    features = drafted(items=name)["features"]
    assert features["context"] == {"device": "category", "query": "text", "query_type": "category"}
    assert features["item"] == {
        **dict.fromkeys(["title", "blurb", "説明"], "text"),
        **dict.fromkeys(["e", "spaced"], "vector"),
        **dict.fromkeys(["first", "listed_on", "created"], "time"),
        **dict.fromkeys(["brand_name", "maker_id"], "category"),
        "shelves": "categories",
    }


def test_the_time_of_the_log_is_no_feature_in_any_spelling(logs, shop, drafted):
    times = [datetime.fromtimestamp(time, UTC) for time in shop["shown_at"]]
    spellings = {"date": "%Y%m%d", "hourmin": "%H%M", "local": "%Y-%m-%d %H:%M"}
    shop |= {name: [time.strftime(form) for time in times] for name, form in spellings.items()}
    shop["check_in"] = per_slate(f"2024-02-{n % 23 + 1:02}" for n in range(300))
    logs.write("logs.csv", table(shop))
    assert drafted()["features"]["context"] == {"device": "category", "check_in": "time"}


@pytest.mark.parametrize("apart", [False, True], ids=["columns", "events"])
def test_a_candidate_feature_is_known_before_ranking(logs, shop, drafted, apart):
    clicked, tables = np.array(shop["clicked"]), {}
    del shop["watch_s"]
    shop |= {
        "retrieval_score": noise(1) + 0.2 * clicked,
        "source": np.where(noise(2) < 0.5, "ann", "popular"),
        "is_sponsored": (noise(3) < 0.2).astype(int),
        "stay_time": noise(4),
        "match": noise(5) + clicked,
        "discount": np.where(noise(6) < 0.1, clicked * 5, 0),
        "similarity": noise(7) + 0.55 * clicked,
        "x": noise(8),
    }
    if apart:
        events = {key: np.array(shop[key])[clicked == 1] for key in ("slate_id", "item_id")}
        tables["events"] = logs.write("clicks.csv", table(events)).name
        del shop["clicked"]
    logs.write("logs.csv", table(shop))
    known = {"retrieval_score": "number", "source": "category", "is_sponsored": "category"}
    assert drafted(asked=["features.candidate"], **tables)["features"]["candidate"] == known
    [question] = draft("logs.csv", root=logs.project.root, **tables).unresolved
    assert question.endswith("{similarity: number, x: number}.")


def test_what_moves_between_showings_is_no_attribute(logs, shop, drafted):
    """Nearly every item has one price, but that of the most shown is new each time."""
    shop["item_id"] = [f"i{n // 4 % 150}-{n % 4}" if n % 4 else "hit" for n in range(1200)]
    shop["price"] = np.where(np.arange(1200) % 4, np.arange(1200) % 600, noise(1) * 600)
    logs.write("logs.csv", table(shop))
    assert drafted()["features"]["candidate"] == {"price": "number"}


def test_users_with_one_slate_do_not_own_its_context(logs, shop, drafted):
    logs.write("logs.csv", table(shop | {"user_id": per_slate(range(300))}))
    assert drafted()["features"]["context"] == {"device": "category"}


@pytest.mark.parametrize("session", ["session_id", "anonymous_id", "token"])
@pytest.mark.parametrize("slated", [True, False])
def test_visitors_have_a_session(logs, shop, drafted, session, slated):
    shop[session] = [f"v{n // 12}" for n in range(1200)]
    shop["user_id"] = [f"u{n // 12 % 20}" if n // 12 % 3 else "" for n in range(1200)]
    if not slated:
        del shop["slate_id"]
    logs.write("logs.csv", table(shop))
    values = drafted()
    roles = {"user": "user_id", "session": session, "item": "item_id", "time": "shown_at"}
    assert values["data"]["columns"] == roles | ({"slate": "slate_id"} if slated else {})
    assert values["features"]["context"] == {"device": "category"}
    assert len(set(logs.rows("slate_id"))) == 300


def test_a_log_with_no_user(logs, shop, drafted):
    shop["user_age"] = [user[-1] + "0s" for user in shop.pop("user_id")]
    logs.write("logs.csv", table(shop))
    values = drafted()
    assert values["data"]["columns"]["user"] is None
    assert list(values["features"]["context"]) == ["device", "user_age"]


def test_a_column_that_may_be_the_user_is_asked_about(logs, shop):
    shop["who"] = shop.pop("user_id")
    logs.write("logs.csv", table(shop))
    assert "`data.columns.user`" in draft("logs.csv", root=logs.project.root).unresolved[0]
    declared = Data(columns={"user": None})
    assert not draft("logs.csv", root=logs.project.root, declared=declared).unresolved


def test_only_a_clear_name_is_the_weight_of_a_row(logs, shop, drafted):
    sampled = [1 if click else 10 for click in shop["clicked"]]
    grams = [100 + int(item[1:]) for item in shop["item_id"]]
    logs.write("logs.csv", table(shop | {"sample_weight": sampled, "weight": grams}))
    values = drafted()
    assert values["data"]["columns"]["weight"] == "sample_weight"
    assert values["features"]["item"] == {"weight": "number"}

    logs.write("logs.csv", table(shop | {"weight": sampled}))
    assert "weight" not in drafted(asked=["data.columns.weight"])["data"]["columns"]


def funnel(shop):
    """One cart has lost its click. Likes go with clicks, but often come without."""
    click = np.array(shop.pop("clicked")) == 1
    del shop["watch_s"]
    cart = click & (noise(1) < 0.5)
    purchase = cart & (noise(2) < 0.5)
    cart[np.argmin(click)] = True
    like = noise(3) < np.where(click, 0.5, 0.03)
    return {"purchase": purchase, "cart": cart, "like": like, "click": click}


STEPS = {"click": None, "like": None, "cart": "click", "purchase": "cart"}


def test_columns_form_a_funnel(logs, shop, drafted):
    steps = funnel(shop)
    steps["liked"] = steps.pop("like")
    logs.write("logs.csv", table(shop | steps | {"revenue": steps["purchase"] * (1 + noise(4))}))
    given = {name: task.get("given") for name, task in drafted()["tasks"].items()}
    given["like"] = given.pop("liked")
    assert given == STEPS | {"revenue": "purchase"}


@pytest.mark.parametrize("name", ["events.csv", "events.parquet"])
def test_events_form_a_funnel_though_their_first_rows_lack_steps(
    logs, shop, drafted, monkeypatch, name
):
    monkeypatch.setattr(sample, "ROWS", 600)
    rows = [(n, kind) for kind, had in funnel(shop).items() for n in np.flatnonzero(had)[::-1]]
    events = {key: [shop[key][n] for n, _ in rows] for key in ("slate_id", "item_id")}
    events["type"] = [kind for _, kind in rows]
    logs.write("logs.csv", table(shop))
    logs.write(name, events if name.endswith("parquet") else table(events))
    tasks = drafted(events=name)["tasks"]
    assert {name: task.get("given") for name, task in tasks.items()} == STEPS
    assert next(iter(tasks)) == "click"


def test_an_outcome_that_nearly_every_row_has_is_no_step(logs, shop, drafted):
    logs.write("logs.csv", table(shop | {"opened": (noise(1) < 0.99).astype(int)}))
    assert "given" not in drafted()["tasks"]["clicked"]


def test_codes_are_categories_and_an_author_may_have_few_items(logs, shop, drafted):
    logs.write("logs.csv", table(shop | {"tab": [n // 4 % 7 for n in range(1200)]}))
    skus = {"id": [f"i{n}" for n in range(30)], "author_id": [500 + n % 26 for n in range(30)]}
    logs.write("skus.csv", table(skus | {"upload_id": list(range(700, 730))}))
    features = drafted(items="skus.csv")["features"]
    assert (features["context"]["tab"], features["item"]) == ("category", {"author_id": "category"})
