"""Ids, times, outcomes, numbers and lists, in the ways that logs spell them."""

import os
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pytest

ODD_IDS = ["007", "7", "0", "NA", "null", "9007199254740993", "9007199254740992", "é", "a b", "1.0"]
INSTANT = datetime(2024, 3, 13, 10, 5, 7, tzinfo=UTC)
WATCH = {"tasks.watch": {"column": "watch_s", "kind": "regression", "given": "click"}}


def test_odd_ids_are_distinct_and_unchanged_in_every_format(logs, csv):
    row = {"shown_at": 1_700_000_000, "clicked": 0}
    logs.write("all/a.csv", csv(item_id=ODD_IDS, user_id=["a"] * 10))
    logs.write("all/b.jsonl", [row | {"user_id": "b", "item_id": name} for name in ODD_IDS])
    columns = {name: [value] * 10 for name, value in (row | {"user_id": "c"}).items()}
    logs.write("all/c.parquet", columns | {"item_id": ODD_IDS})
    assert logs.ingest(**{"data.impressions": "all"}).rows("item_id") == sorted(ODD_IDS) * 3
    assert logs.rows("item_id", side="item") == sorted(ODD_IDS)


def test_an_id_is_one_id_as_integer_float_or_text(logs, csv):
    row = {"user_id": "u", "shown_at": 1_700_000_000, "clicked": 0}
    for name, item in ("int", 5863), ("float", 5863.0), ("text", "5863"):
        logs.write(f"all/{name}.parquet", {k: [v] for k, v in (row | {"item_id": item}).items()})
        logs.write(f"all/{name}.jsonl", [row | {"item_id": item}])
        logs.write(f"all/{name}.csv", csv(item_id=[item]))
    assert logs.ingest(**{"data.impressions": "all"}).rows("item_id", side="item") == ["5863"]


def test_an_id_that_has_lost_digits_is_refused(logs, csv):
    assert "row 3: '9.0072E+15' has been rounded" in logs.refusal(csv(item_id=["1", "9.0072E+15"]))
    columns = {"user_id": ["u"], "shown_at": [1_700_000_000], "clicked": [0]}
    floats = columns | {"item_id": pa.array([2.0**24 + 2], pa.float32())}
    assert "has been rounded" in logs.refusal(floats, **{"data.impressions": "logs.parquet"})


def test_times_in_any_spelling_are_the_same_instant(logs, csv):
    seconds = int(INSTANT.timestamp())
    times = [
        *(f"2024-03-13T{time}" for time in ("10:05:07Z", "12:05:07+02:00", "04:35:07-0530")),
        *(f"2024-03-13 {time}" for time in ("10:05:07", "10:05:07 UTC", "11:05:07 +01:00")),
        *(
            "2024/03/13 10:05:07",
            "20240313T100507Z",
            "2024-03-13 10:05:07 AM",
            "13 Mar 2024 10:05:07",
        ),
        *(seconds * 1000**power for power in range(4)),
        f"{seconds}.0",
        *(f"2024-03-13 {time}" for time in ("10:05:07.000 Z", "11:05:07 +0100 CET", "02:05:07-08")),
        *("2024-03-13T11:05:07+01:00[Europe/Paris]", "Wed Mar 13 10:05:07 UTC 2024"),
        *('"Wed, 13 Mar 2024 10:05:07 GMT"', "1.710324307E9"),
    ]
    logs.ingest(csv(shown_at=times, user_id=range(len(times))))
    assert logs.rows("shown_at") == [INSTANT] * len(times)


def test_microseconds_survive(logs, csv):
    times = ["1710324307123457", "1710324307.123457", "2024-03-13T10:05:07.123457"]
    logs.ingest(csv(shown_at=times, user_id="abc"))
    assert logs.rows("shown_at") == [INSTANT.replace(microsecond=123_457)] * 3


def test_a_date_in_doubt_needs_a_format(logs, csv):
    text = csv(shown_at=["03/04/2024"])
    assert "row 2: '03/04/2024' may have the day or the month first; set `data.format.time`" in (
        logs.refusal(text)
    )
    logs.ingest(text, **{"data.format.time": "%m/%d/%Y"})
    assert logs.rows("shown_at") == [datetime(2024, 3, 4, tzinfo=UTC)]


@pytest.mark.parametrize(("other", "month", "day"), [("13.04.2024", 4, 3), ("4/13/2024", 3, 4)])
def test_a_column_can_settle_its_dates(logs, csv, other, month, day):
    logs.ingest(csv(shown_at=["03/04/2024 9:30", other]))
    assert logs.rows("shown_at")[0] == datetime(2024, month, day, 9, 30, tzinfo=UTC)


def test_what_only_resembles_a_time_is_refused(logs, csv):
    times = ["45364.42", "1.71032E+12", "03/04/24", "2024-02-30", ""]
    assert "rows 2, 3, 4, 5, 6: '45364.42' is not a time" in logs.refusal(csv(shown_at=times))


def test_small_numbers_are_times_if_declared(logs, csv):
    logs.ingest(csv(shown_at=[5]), **{"data.format.time": "seconds"})
    assert logs.rows("shown_at") == [datetime(1970, 1, 1, 0, 0, 5, tzinfo=UTC)]


def test_a_spreadsheets_days_are_times_if_declared(logs, csv):
    logs.ingest(csv(shown_at=["45364.4202199074"]), **{"data.format.time": "spreadsheet"})
    assert logs.rows("shown_at") == [INSTANT]


def test_a_time_in_the_future_names_its_row(logs, csv):
    problem = logs.refusal(csv(shown_at=["2024-03-01", "2204-03-01"]))
    assert "logs.csv, column `shown_at`, row 3: '2204-03-01' lies in the future" in problem


def test_labels_in_any_spelling(logs, csv):
    spelt = ["1", "true", "TRUE", "yes", "1.0", "0", "false", "False", "no", "0.0", ""]
    assert logs.ingest(csv(clicked=spelt)).rows("label_click") == [1] * 5 + [0] * 5 + [None]
    assert logs.counted("no outcome for `click`") == 1


def test_watch_time_is_observed_only_after_a_click(logs, csv):
    logs.ingest(csv(clicked=[1, 0, 0, 0], watch_s=[12.5, "", 0, 3]), **WATCH)
    assert logs.rows("label_watch") == [12.5, None, None, None]
    assert logs.summary["notes"] == [
        {"count": 1, "text": "outcomes of `watch` were logged without `click`"}
    ]


def test_numbers_that_are_not_finite_are_unknown(logs, csv):
    prices = ["-2", "1e12", "", "inf", "NaN", "N/A"]
    logs.ingest(csv(price=prices), **{"features.item": {"price": "number"}})
    assert logs.rows("price", side="item") == [-2, 1e12, None, None, None, None]


@pytest.mark.parametrize(
    ("cells", "decimal", "numbers"),
    [
        (["1,5", "1.234,5", "1.234"], None, [1.5, 1234.5, 1234]),
        (["1.5", "1,234.5", "1,234"], None, [1.5, 1234.5, 1234]),
        (["1,234"], ",", [1.234]),
    ],
)
def test_decimal_marks(logs, csv, cells, decimal, numbers):
    settings = {"features.item": {"price": "number"}, "data.format.decimal": decimal}
    assert logs.ingest(csv(";", price=cells), **settings).rows("price", side="item") == numbers


def test_a_decimal_mark_in_doubt_is_refused(logs, csv):
    problem = logs.refusal(csv(";", price=["7", "1.234"]), **{"features.item": {"price": "number"}})
    assert "row 3: '1.234' may have a decimal or a thousands mark" in problem


def test_lists_in_any_spelling(logs, csv):
    cells = ["a|b", "a | b|", '["a", "b"]', "['a', 'b']", "", "|", "[]"]
    logs.ingest(csv("\t", tags=cells), **{"features.item": {"tags": "categories"}})
    assert logs.rows("tags", side="item") == [["a", "b"]] * 4 + [[]] * 3


def test_all_problems_come_at_once_with_a_page(logs, csv):
    logs.write("items.csv", "item_id,price\na,cheap\n")
    text = csv(
        item_id=["a", "", "b", "c"],
        shown_at=["2024-03-01", "2024-03-01", "<script>", "2024-03-01"],
        clicked=[2, 0, 0, 2],
    )
    settings = {"data.items": "items.csv", "features.item": {"price": "number"}}
    assert [line.split(": ")[0] for line in logs.refusal(text, **settings).splitlines()] == [
        "items.csv, column `price`, row 2",
        "logs.csv, column `item_id`, row 3",
        "logs.csv, column `shown_at`, row 4",
        "logs.csv, column `clicked`, rows 2, 5",
        "See reports/checks.html for examples.",
    ]
    page = (logs.project.reports / "checks.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_cells_and_lists_past_their_limits_are_refused(logs, csv):
    text = csv(user_id=["u", "x" * 200_001], tags=["a|" * 2000 + "a", "a"])
    problem = logs.refusal(text, **{"features.item": {"tags": "categories"}})
    assert "row 3: 'xxxxx" in problem
    assert "longer than 200,000 characters" in problem
    assert "more than 2,000 values" in problem
    assert len(problem) < 600


def test_a_named_zone_holds_for_its_own_row_alone(logs, csv):
    zones = ["America/New_York", "", "CEST", "", "Asia/Kolkata", "+02:00", "utc"]
    times = [f"2024-07-01 10:00:00 {zone}".strip().replace(" +", "+") for zone in zones]
    shown = logs.ingest(csv(user_id=range(7), shown_at=times)).rows("shown_at")
    assert [f"{time:%H:%M}" for time in shown] == [
        "14:00",
        "10:00",
        "08:00",
        "10:00",
        "04:30",
        "08:00",
        "10:00",
    ]


@pytest.mark.parametrize("zone", ["BST", "IST", "CST"])
def test_a_zone_with_several_meanings_is_refused(logs, csv, zone):
    [problem, _] = logs.refusal(csv(shown_at=[f"2024-07-01 10:00:00 {zone}"])).splitlines()
    assert "time zone that could be several" in problem


def test_the_calendar_is_gregorian_in_any_locale():
    script = """
from slaterank.database import connect
with connect() as db:
    print(db.sql("SELECT epoch('2024-07-01 10:00:00'::TIMESTAMPTZ)").fetchone()[0])"""
    thai = os.environ | {"LC_ALL": "th_TH.UTF-8"}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=thai)) == 1719828000


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,234.50", "-$3.00", r"\N"], [1234.5, -3, None]),
        (["3,50 €", "1.200,00 €"], [3.5, 1200]),
        (["00:01:02.5", "0 days 00:00:03"], [62.5, 3]),
    ],
)
def test_money_and_lengths_of_time_are_numbers(logs, csv, cells, numbers):
    logs.ingest(csv("\t", x=cells), **{"features.candidate": {"x": "number"}})
    assert logs.rows("x") == numbers


@pytest.mark.parametrize(
    ("cells", "words"), [(["1", "12_060"], "is not a number"), (["$1", "$2", "€3"], "currency")]
)
def test_what_only_looks_like_a_number_is_refused(logs, csv, cells, words):
    assert words in logs.refusal(csv(x=cells), **{"features.candidate": {"x": "number"}})


def test_times_in_float32_are_counted_as_rounded(logs):
    columns = {"user_id": ["u"], "item_id": ["a"], "clicked": [0]}
    columns["shown_at"] = pa.array([1.7e9], pa.float32())
    assert logs.ingest(columns, **{"data.impressions": "logs.parquet"}).counted("float32") == 1
