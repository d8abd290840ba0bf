"""Formats, and files as spreadsheets and Windows save them."""

import gzip

import pytest

CLEAN = """slate_id,user_id,item_id,shown_at,clicked,watch_s
s1,José,a,2024-03-01 10:00:00,1,12.5
s1,José,b,2024-03-01 10:00:00,0,
s2,Ann,a,2024-03-02 11:00:00,1,3.25
"""
WATCH = {"tasks.watch": {"column": "watch_s", "kind": "regression", "given": "click"}}
ROWS = [("s2", "Ann", "a", 1, 3.25), ("s1", "José", "a", 1, 12.5), ("s1", "José", "b", 0, None)]
NAMES = ["slate_id", "user_id", "item_id", "label_click", "label_watch"]
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2).replace("0,\n", "0,\r"),
    "empty rows": "\n" + CLEAN.replace("\ns2", "\n\n,,,,,\n  \ns2") + "\n\n",
    "title": "Clicks, March\n\nExported,2024-04-01,,,,\n" + CLEAN,
    "header spelling": CLEAN.replace("user_id", "User_ID ").replace("item_id", "Item Id"),
    "padded cells": CLEAN.replace(",", ", "),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_file_reads_as_the_clean_one(logs, way):
    assert logs.ingest(SAVED[way], **WATCH).rows(*NAMES) == ROWS


def test_gzip(logs):
    logs.ingest(gzip.compress(CLEAN.encode()), **WATCH, **{"data.impressions": "logs.csv.gz"})
    assert logs.rows(*NAMES) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_declared(logs, encoding):
    problem = logs.refusal(CLEAN.encode(encoding))
    assert "logs.csv is not utf-8 text: set `data.format.encoding`" in problem
    assert logs.ingest(**WATCH, **{"data.format.encoding": encoding}).rows(*NAMES) == ROWS


def test_a_file_marked_as_utf8_is_not_read_in_another_encoding(logs):
    problem = logs.refusal(CLEAN.encode("utf-8-sig"), **{"data.format.encoding": "cp1252"})
    assert "logs.csv is marked as UTF-8" in problem


def test_rows_are_named_by_their_line_in_the_file(logs):
    text = "Title\n\n" + CLEAN.replace("José,b", '"Jo\nsé",b').replace("\ns2", "\n\n,,,,,\ns2")
    assert "row 9: 'maybe'" in logs.refusal(text.replace("1,3.25", "maybe,"))
    row = '{"user_id": 1, "item_id": 2, "shown_at": 1700000000, "clicked": %s}\n\n'
    assert "logs.jsonl, column `clicked`, row 3: '7'" in logs.refusal(
        row % 1 + row % 7, **{"data.impressions": "logs.jsonl"}
    )


def test_a_row_that_does_not_fit_the_header_is_named(logs):
    problem = logs.refusal("Title\n" + CLEAN.replace("12.5", "12,5") + "s3,Ann")
    assert "logs.csv, rows 3, 6: 's1,José,a," in problem


def test_globs_and_partitioned_folders(logs, csv):
    logs.write("logs [new]/country=fr/day=1/part.csv", csv(user_id=["a"]))
    logs.write("logs [new]/country=c%C3%B4te/day=1/part.csv", csv(user_id=["b"]))
    logs.write("logs [new]/country=fr/day=2/part.csv", "")
    logs.write("logs [new]/country=fr/day=3/part.jsonl", "")
    logs.write("logs [new]/_SUCCESS", "done")
    for pattern in "logs [new]", "logs*/**/*.csv":
        logs.ingest(**{"data.impressions": pattern, "features.context": {"country": "category"}})
        assert logs.rows("user_id", "country") == [("a", "fr"), ("b", "côte")]


def test_nested_keys_have_dotted_names(logs):
    row = {"user": {"id": 7}, "shown_at": 1_700_000_000}
    items = [{"id": "b", "clicked": True}, {"id": "a", "clicked": False}]
    settings = {"data.columns": {"user": "user.id", "item": "items.id"}}
    settings |= {"data.impressions": "logs.jsonl", "tasks.click.column": "items.clicked"}
    logs.ingest([row | {"items": items}], **settings)
    assert logs.rows("user_id", "item_id", "label_click") == [("7", "b", 1), ("7", "a", 0)]


@pytest.mark.parametrize("name", ["logs.csv", "logs.jsonl", "logs.parquet"])
def test_markup_and_quotes_stay_text(logs, name):
    column, value = 'it\'s "<script>"; --', "=1+1'); --"
    row = {"user_id": value, "item_id": "a", "shown_at": 1_700_000_000, "clicked": 1, column: value}
    content = {
        "logs.csv": "\n".join("\t".join(map(str, cells)) for cells in (row, row.values())),
        "logs.jsonl": [row],
        "logs.parquet": {key: [cell] for key, cell in row.items()},
    }
    settings = {"features.context": {column: "category"}, "features.user": {"user_id": "category"}}
    logs.ingest(content[name], **{"data.impressions": name}, **settings)
    assert logs.rows("user_id", "it_s_script") == [(value, value)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "logs.csv",
            CLEAN.replace("user_id", "who"),
            "no column `user_id`, only 'slate_id', 'who'",
        ),
        ("logs.csv", CLEAN.replace("watch_s", "clicked"), "has 2 columns named `clicked`"),
        ("logs.csv", CLEAN.splitlines()[0], "logs.csv has no impressions"),
        ("logs.csv", "", "only empty lines"),
        ("logs.csv.gz", gzip.compress(CLEAN.encode())[:-20], "logs.csv.gz cannot be read"),
        ("logs.parquet", CLEAN, "logs.parquet cannot be read"),
        (
            "logs.jsonl",
            '{"user_id": 1}\n{"user_id": \n',
            "logs.jsonl cannot be read (row 2 is not JSON)",
        ),
        ("logs.xlsx", "PK", "is not CSV, JSON Lines or Parquet"),
        ("nothing/*.csv", None, "No file matches nothing/*.csv"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_is_named(logs, name, content, words):
    assert words in logs.refusal(content, **{"data.impressions": name})


def test_a_file_with_no_header_is_not_read_as_if_it_had_one(logs):
    header, body = CLEAN.split("\n", 1)
    assert "has no header: name its 6 columns in `data.format.header`" in logs.refusal(body)
    for text in body, CLEAN:
        logs.ingest(text, **WATCH, **{"data.format.header": header.split(",")})
        assert logs.rows(*NAMES) == ROWS


def test_a_stray_quote_does_not_swallow_rows(logs, csv):
    logs.write("items.tsv", 'item_id\tname\taisle\na\t"Big\tx\nb\tlamp\ty\nc\t12"\tz\n')
    keys = {"data.items": "items.tsv", "features.item": {"aisle": "category"}}
    assert "items.tsv, row 2: " in logs.refusal(csv(item_id="abc"), **keys)
    logs.ingest(**keys, **{"data.format.items.quote": ""})
    assert logs.rows("aisle", side="item") == ["x", "y", "z"]


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("pattern", ["t", "t/data", "t/*/*.csv"])
def test_a_table_with_a_log_of_its_files_is_refused_by_name(logs, log, pattern):
    logs.write("t/data/old.csv", CLEAN)
    logs.write(f"t/{log}", "{}")
    assert f"table (it has {log[:8]}" in logs.refusal(**{"data.impressions": pattern})


def test_a_glob_passes_over_markers(logs):
    for name in "_committed_1", "a.csv.metadata", "~$a.csv", "_day=1/a.csv":
        logs.write(f"out/{name}", CLEAN if "=" in name else "marker")
    assert logs.ingest(**WATCH, **{"data.impressions": "out/*"}).rows(*NAMES) == ROWS


def test_rows_are_counted_across_the_parts_of_a_long_file(logs, csv, monkeypatch):
    monkeypatch.setattr("slaterank.ingest.files.formats.PART_ROWS", 2)
    assert len(logs.ingest(csv(clicked=[0] * 4)).rows("item_id")) == 4
    assert "row 6: 'x'" in logs.refusal(csv(clicked=[0, 0, 0, 0, "x"]))


def test_broken_json_in_a_cell_is_named_and_never_read_as_empty(logs):
    lines = ["user_id\titem\tshown_at\tclicked"]
    lines += [f'u\t{{"id": "{item}"}}\t1700000000\t1' for item in "abc"]
    keys = {"data.columns": {"item": "item.id"}, "data.format.quote": ""}
    assert logs.ingest("\n".join(lines), **keys).rows("item_id") == list("abc")
    assert "row 3: " in logs.refusal("\n".join(lines).replace('"b"}', '"b'), **keys)
