"""How rows become slates."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

START = datetime(2024, 3, 1, 10, tzinfo=UTC)
SLATES = [("s1", "c", 0, 1), ("s1", "a", 1, 0), ("s1", "b", 2, 0), ("s2", "b", 0, 0)]
NAMES = ["slate_id", "item_id", "position", "label_click"]
QUICK = settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@QUICK
@given(
    order=st.permutations([0, 1, 2, 3, 0]),
    places=st.lists(st.integers(0, 50), min_size=3, max_size=3, unique=True).map(sorted),
    delays=st.lists(st.integers(0, 9), min_size=4, max_size=4),
)
def test_order_gaps_delays_and_repeats_leave_the_same_slates(logs, csv, order, places, delays):
    times = [START + timedelta(minutes=n == 3, milliseconds=ms) for n, ms in enumerate(delays)]
    rows = [(*SLATES[n][:2], places[SLATES[n][2]], SLATES[n][3], times[n]) for n in order]
    names = ["slate_id", "item_id", "position", "clicked", "shown_at"]
    logs.ingest(csv(**dict(zip(names, zip(*rows, strict=True), strict=True))))
    assert logs.rows(*NAMES) == SLATES
    assert logs.rows("shown_at", "known_at")[:3] == [(min(times[:3]), max(times[:3]))] * 3
    assert logs.counted("repeated impressions") == 1


def test_without_positions_the_order_of_the_file_does_not_matter(logs, csv):
    assert logs.ingest(csv(item_id="cab")).rows("item_id") == ["a", "b", "c"]


def test_a_repeat_keeps_its_click(logs, csv):
    assert logs.ingest(csv(item_id="aaa", clicked=[0, 1, 0])).rows("label_click") == [1]


def test_without_a_slate_column_a_users_instant_is_a_slate(logs, csv):
    logs.ingest(csv(user_id="uuuv", shown_at=[1700000000, 1700000000, 1700000001, 1700000000]))
    assert logs.rows("user_id", "position") == [("u", 0), ("u", 1), ("u", 0), ("v", 0)]
    assert logs.summary["slates"] == 3


def test_a_slate_of_two_users_is_named(logs, csv):
    problem = logs.refusal(csv(slate_id=["s1", "s7", "s7"], user_id="uuv"))
    assert "column `slate_id`, rows 3, 4: 's7' is a slate of more than one user" in problem


def test_slates_of_1_and_of_300_are_kept_whole(logs, csv):
    logs.ingest(csv(slate_id=["long"] * 300 + ["short"]))
    assert logs.rows("position") == [*range(300), 0]


def test_a_slate_past_the_limit_is_refused(logs, csv):
    assert "more than 2,000 items, the limit" in logs.refusal(csv(slate_id=["s"] * 2001))


@pytest.mark.parametrize(
    ("name", "items", "clicked"),
    [
        ("logs.csv", ["c|a|b", "b", ""], ["1|0|0", "0", ""]),
        ("logs.csv", ["c|a|b", "b", ""], ["c", "", ""]),
        (
            "logs.csv",
            ["\"['c', 'a', 'b']\"", "['b']", "[]"],
            ['"[True, False, False]"', "[0]", "[]"],
        ),
        ("logs.parquet", [["c", "a", "b"], ["b"], []], [[True, False, False], [False], []]),
        ("logs.jsonl", [["c", "a", "b"], ["b"], []], [["c"], [], []]),
    ],
)
def test_a_row_per_slate(logs, csv, name, items, clicked):
    columns = {"slate_id": ["s1", "s2", "s3"], "user_id": ["u"] * 3, "item_id": items}
    columns |= {"shown_at": [1_700_000_000] * 3, "clicked": clicked}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    content = {"logs.csv": csv(**columns), "logs.parquet": columns, "logs.jsonl": rows}[name]
    assert (
        logs.ingest(content, **{"data.impressions": name, "data.row": "slate"}).rows(*NAMES)
        == SLATES
    )
    assert logs.counted("slates had no items") == 1


def test_a_list_that_does_not_fit_its_slate_is_named(logs, csv):
    problem = logs.refusal(
        csv(item_id=["a|b", "c|d"], clicked=["1|0", "1"]), **{"data.row": "slate"}
    )
    assert "column `clicked`, row 3: '1' is not as long as the list in `item_id`" in problem


def test_ratings_are_cut_into_slates_that_never_overlap(logs, csv):
    seconds = [1, 0, 0, 0, 1, 0]
    times = [START + timedelta(seconds=second) for second in seconds]
    text = csv(item_id="ecbada", shown_at=times, stars=[5, 3, 4, 1, 2, 1])
    like = {"column": "stars", "kind": "binary", "threshold": 4}
    logs.ingest(text, **{"data.slate_size": 2, "tasks": {"like": like}})
    micro = [
        (item, position, label, *((time - START) // timedelta(microseconds=1) for time in span))
        for item, position, label, *span in logs.rows(
            "item_id", "position", "label_like", "shown_at", "known_at"
        )
    ]
    assert micro == [
        ("a", 0, 0, 0, 1),
        ("b", 1, 1, 0, 1),
        ("c", 0, 0, 2, 1_000_000),
        ("d", 1, 0, 2, 1_000_000),
        ("e", 0, 1, 1_000_001, 1_000_001),
    ]


EVENTS = {
    "data.events": "events.csv",
    "data.columns": {"event_type": "type", "event_value": "amount", "event_time": "at"},
    "tasks.click.column": "click",
    "tasks.spend": {"column": "buy", "kind": "regression", "given": "click"},
}


def test_events_join_their_impressions_and_the_rest_are_counted(logs, csv):
    logs.write(
        "events.csv",
        "slate_id,item_id,type,amount,at\n"
        "s1,a,click,,2024-03-01 10:00:05\ns1,a,click,,2024-03-01 10:00:06\n"
        "s1,a,buy,9.5,2024-03-01 10:07:00\ns9,a,click,,2024-03-01 10:00:05\n"
        "s1,b,hover,,2024-03-01 12:00:00\n",
    )
    logs.ingest(csv(slate_id=["s1", "s1"], item_id="ab"), **EVENTS)
    assert logs.rows("label_click", "label_spend") == [(1, 9.5), (0, None)]
    assert logs.rows("known_at") == [START + timedelta(minutes=7)] * 2
    assert logs.counted("impression is not logged") == logs.counted("no task uses them") == 1


def test_an_event_without_a_slate_joins_the_last_showing_before_it(logs, csv):
    logs.write("events.csv", "user_id,item_id,type,amount,at\nu,a,click,,2024-03-02 09:00\n")
    logs.ingest(csv(item_id="aaa", shown_at=["2024-03-01", "2024-03-02", "2024-03-03"]), **EVENTS)
    assert logs.rows("label_click") == [0, 1, 0]


def test_a_stray_context_value_is_counted(logs, csv):
    logs.ingest(csv(device=["desk", ""]), **{"features.context": {"device": "category"}})
    assert logs.rows("device") == ["desk", "desk"]
    assert logs.counted("disagree on `device`") == 2


DAYS = ["2024-03-01 10:00:00", "2024-03-01 10:00:00.2", "2024-03-20 10:00:00"]


@pytest.mark.parametrize("cut", [{}, {"data.slate_size": 20}, {"data.slate_gap": "30d"}])
def test_an_item_that_is_shown_again_is_not_merged(logs, csv, cut):
    logs.ingest(csv(item_id="aba", shown_at=DAYS, clicked=[0, 0, 1]), **cut)
    found = [(i, time.day, y) for i, time, y in logs.rows("item_id", "shown_at", "label_click")]
    assert found == [("a", 1, 0), ("b", 1, 0), ("a", 20, 1)]


def test_a_pause_ends_a_slate(logs, csv):
    logs.ingest(csv(item_id="bacb", shown_at=[*DAYS, DAYS[1]]), **{"data.slate_gap": "1s"})
    assert logs.rows("item_id", "position") == [("b", 0), ("a", 1), ("c", 0)]
    assert logs.counted("repeated impressions") == 1


def test_a_slate_id_that_comes_again_is_another_showing(logs, csv):
    logs.write("events.csv", "slate_id,item_id,type,amount,at\ns,a,click,,2024-03-20 10:00:05\n")
    logs.ingest(csv(slate_id="sss", item_id="aba", shown_at=DAYS), **EVENTS)
    assert logs.rows("item_id", "label_click") == [("a", 0), ("b", 0), ("a", 1)]
    assert logs.counted("kept apart") == 1


def test_unless_it_only_brings_an_outcome(logs, csv):
    logs.ingest(csv(slate_id="sss", item_id="aba", shown_at=DAYS, clicked=[0, 0, 1]))
    assert logs.rows("item_id", "label_click") == [("a", 1), ("b", 0)]


def test_a_score_of_the_query_is_no_attribute_even_in_a_tiny_log(logs, csv):
    times = ["2024-03-01"] * 2 + ["2024-03-02"] * 2
    text = csv(item_id="abab", shown_at=times, score=[9, 2, 1, 8])
    assert "`features.candidate`" in logs.refusal(text, **{"features.item": {"score": "number"}})
