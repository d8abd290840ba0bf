"""Which impression an event belongs to, and what is said of those that belong to none."""

import pytest

CLICKS = {"data.events": "events.csv", "tasks.click.column": "click"}
TYPED = CLICKS | {"data.columns.event_type": "type"}
BUY = {"tasks.buy": {"column": "buy", "kind": "binary"}}


@pytest.mark.parametrize(
    ("time", "clicked"),
    [
        ("2024-03-04 09:59:58", [0, 1, 0]),
        ("2024-03-04 10:00:58", [0, 1, 0]),
        ("2024-03-04 10:01:01", [0, 0, 1]),
        ("2024-03-04", [0, 0, 1]),
        ("2024-01-20 09:00:00", [1, 0, 0]),
    ],
    ids=["a clock behind", "just before the page came again", "the last", "a day", "weeks later"],
)
def test_an_event_with_no_slate(logs, csv, time, clicked):
    logs.write("events.csv", f"user_id,item_id,shown_at\nu,a,{time}\n")
    shown = ["2024-01-04 10:00:00", "2024-03-04 10:00:00", "2024-03-04 10:01:00"]
    assert logs.ingest(csv(item_id="aaa", shown_at=shown), **CLICKS).rows("label_click") == clicked


def test_months_later_it_belongs_to_none(logs, csv):
    logs.write(
        "events.csv", "user_id,item_id,shown_at\nu,a,2024-03-04 09:00\nu,a,2024-03-04 11:00\n"
    )
    logs.ingest(csv(item_id="aa", shown_at=["2024-01-04", "2024-03-04 10:00"]), **CLICKS)
    assert logs.rows("label_click") == [0, 1]
    assert logs.counted("was not lately shown") == 1


def test_events_with_and_without_slates_and_items_are_each_kept_or_counted(logs, csv):
    logs.write(
        "events.csv",
        "slate_id,user_id,item_id,shown_at,type\n"
        "s1,u,a,2024-03-01 10:00:09,click\n,u,a,2024-03-01 10:05:00,buy\n"
        "s1,u,,not a time,exit\ns1,u,,2024-03-01 10:00:09,click\n,,b,2024-03-01 10:00:09,click\n"
        "s1,u,z,2024-03-01 10:00:09,click\ns2,u,a,2024-03-01 10:00:09,click\n"
        "s0,u,a,2024-02-01 10:00:09,click\n",
    )
    logs.ingest(csv(slate_id=["s1", "s1"], item_id="ab"), **TYPED, **BUY)
    assert logs.rows("label_click", "label_buy") == [(1, 1), (0, 0)]
    reasons = ["no task uses", "name no item", "neither a slate", "no such item", "has their id"]
    assert [logs.counted(reason) for reason in [*reasons, "before or after"]] == [1] * 6


@pytest.mark.parametrize(("shown", "acted"), [(("", "v"), ("u", "v")), (("u", "v"), ("", "v"))])
def test_a_session_joins_what_comes_before_and_after_signing_in(logs, csv, shown, acted):
    logs.write(
        "events.csv", "user_id,visit,item_id,shown_at\n{},{},a,2024-03-01 10:01\n".format(*acted)
    )
    text = csv(user_id=shown[:1], visit=shown[1:], item_id="a")
    assert logs.ingest(text, **CLICKS, **{"data.columns.session": "visit"}).rows("label_click") == [
        1
    ]


@pytest.mark.parametrize("items", ['"[""a"", ""c""]"', '"{a,c}"', "a|c"])
def test_an_event_with_a_list_of_items(logs, csv, items):
    logs.write("events.csv", f"slate_id,item_id,type,paid\ns,{items},buy,2|3.5\ns,,click,\n")
    spend = {
        "tasks.spend": {"column": "buy", "kind": "regression"},
        "data.columns.event_value": "paid",
    }
    logs.ingest(csv(slate_id="sss", item_id="abc"), **TYPED, **spend)
    assert logs.rows("label_spend") == [2, None, 3.5]
    assert logs.counted("name no item") == 1


def test_past_a_small_share_of_lost_events_ingest_stops_and_shows_some(logs, shop, csv):
    del shop["clicked"]

    def events(lost):
        items = [f"{{{item}" if n < lost else item for n, item in enumerate(shop["item_id"][:200])]
        logs.write("events.csv", csv(slate_id=shop["slate_id"][:200], item_id=items))

    events(lost=10)
    assert logs.ingest(csv(**shop).replace("clicked", "_"), **CLICKS).counted("no such item") == 10
    events(lost=11)
    problem = logs.refusal(**CLICKS)
    assert "events.csv, rows 2, 3, 4, 5, 6 and 6 more: '{i" in problem
    assert "their slate has no such item" in problem
    assert logs.ingest(**CLICKS, **{"data.max_lost": 0.1}).counted("no such item") == 11


def test_one_stream(logs, csv):
    times = [1_700_000_000, 1_700_000_000, 1_700_000_009, 1_700_000_010]
    text = csv(item_id="abba", shown_at=times, type=["Shown", "shown", "click", "hover"])
    assert "`data.impression_types`" in logs.refusal(text, **TYPED | {"data.events": "logs.csv"})
    logs.ingest(**TYPED | {"data.events": None, "data.impression_types": ["shown"]})
    assert logs.rows("item_id", "label_click") == [("a", 0), ("b", 1)]
    assert logs.counted("left out") == 1


def test_an_empty_cell_may_mean_no(logs, shop, csv):
    text = csv(**shop | {"clicked": [click or "" for click in shop["clicked"]]})
    assert "only 1 or empty, so set `tasks.click.empty: 0`" in logs.refusal(text)
    assert sum(logs.ingest(**{"tasks.click.empty": 0}).rows("label_click")) == sum(shop["clicked"])
    assert "passed over" in logs.refusal(csv(**shop | {"clicked": [1] * 1200}))


def test_a_time_is_an_outcome_from_then_on(logs, csv):
    logs.ingest(csv(clicked=["", "2024-03-01 12:00:00"]))
    assert logs.rows("label_click") == [0, 1]
    assert [time.hour for time in logs.rows("known_at")] == [12, 12]
