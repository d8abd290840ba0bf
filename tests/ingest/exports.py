"""One log, as databases, warehouses and trackers write it. Each writer fills a folder, and returns
the keys of `data` that differ from the defaults, and perhaps `tasks` and `features`."""

import csv
import gzip
import json
import random
from datetime import UTC, datetime, timedelta
from itertools import groupby

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = ["slate_id", "user_id", "item_id", "shown_at", "position", "clicked", "query"]
ITEMS = ["007", "7", "aé", "NA", "a b", "O'Brien", "x,y", 'say "hi"', "靴", "9007199254740993"]
PLAIN_ITEMS = ["007", "7", "aé", "NA", "a b", "靴", "9007199254740993"]
QUERIES = ["red shoes", '"best" of', '12" vinyl', "a\tb", "two\nlines", "c:\\new, x", "=1+1", None]
SLATES = {"row": "slate"}
OBJECTS = SLATES | {
    "columns": {"item": "items.id"},
    "tasks": {"click": {"column": "items.clicked", "kind": "binary"}},
}
CLICKS = {"tasks": {"click": {"column": "click", "kind": "binary"}}}


def random_log(seed, items=ITEMS, queries=QUERIES):
    draw, time, rows = random.Random(seed), datetime(2024, 3, 1, tzinfo=UTC), []
    for slate in range(24):
        time += timedelta(milliseconds=draw.randrange(10**6, 10**8))
        user, query = draw.choice(["1", "2", "NA", "José", None]), queries[slate % len(queries)]
        for place, item in enumerate(draw.sample(items, draw.randint(2, 5))):
            cells = f"s{slate}", user, item, time, place, draw.random() < 0.4, query
            rows.append(dict(zip(NAMES, cells, strict=True)))
    return rows


def by_slate(rows, objects=False, listed=list):
    for _, group in groupby(rows, lambda row: row["slate_id"]):
        shown = list(group)
        slate = {name: shown[0][name] for name in ("slate_id", "user_id", "shown_at", "query")}
        if objects:
            yield slate | {"items": [{"id": r["item_id"], "clicked": r["clicked"]} for r in shown]}
        else:
            yield slate | {
                name: listed([r[name] for r in shown]) for name in ("item_id", "clicked")
            }


def write_lines(path, rows, end="\n"):
    path.write_text("".join(json.dumps(row, default=str) + end for row in rows))


def by_duckdb(name, options, shape=list, keys={}):  # noqa: B006
    def write(rows, folder):
        with duckdb.connect() as db:
            db.register("log", pa.Table.from_pylist(list(shape(rows))))
            db.execute(f"COPY log TO '{folder / name}' ({options})")
        return keys

    return write


def by_pandas(name, method, shape=list, keys={}):  # noqa: B006
    def write(rows, folder):
        getattr(pd.DataFrame(shape(rows)), method)(folder / name)
        return keys

    return write


def binary_and_decimal(rows, folder):
    table = pa.Table.from_pylist(rows).to_pydict()
    table["item_id"] = pa.array([item.encode() for item in table["item_id"]])
    table["position"] = pa.array(table["position"]).cast(pa.decimal128(38, 9))
    pq.write_table(
        pa.table(table),
        folder / "20240301_101500_00012_abcde",
        use_deprecated_int96_timestamps=True,
    )
    (folder / "query-manifest.csv").write_text("a list of files")
    return {}


def snowflake(rows, folder):
    def cell(value):
        if isinstance(value, datetime):
            return f"{value:%Y-%m-%d %H:%M:%S.%f}"[:-3] + " Z"
        text = "\\N" if value is None else str(value)
        return "".join("\\" * (letter in "\\,\n") + letter for letter in text)

    text = "".join(",".join(map(cell, row.values())) + "\n" for row in rows)
    (folder / "data_0_0_0.csv.gz").write_bytes(gzip.compress(text.encode()))
    return {"format": {"header": NAMES, "quote": "", "backslashes": True}}


def hive(rows, folder):
    for row in by_slate(rows, listed=lambda cells: "\x02".join(map(str, cells))):
        user = row.pop("user_id") or "__HIVE_DEFAULT_PARTITION__"
        (part := folder / f"user_id={user}").mkdir(exist_ok=True)
        with (part / "000000_0").open("a") as file:
            print(*("\\N" if v is None else v for v in row.values()), sep="\x01", file=file)
    (folder / "user_id=1_$folder$").touch()
    return SLATES | {"format": {"header": list(row), "quote": "", "list_separator": "\x02"}}


def athena(rows, folder):
    with (folder / "result.csv").open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for number, row in enumerate(by_slate(rows, objects=True)):
            items = ", ".join(f"{{id={i['id']}, clicked={i['clicked']}}}" for i in row["items"])
            row |= {"items": f"[{items}]", "shown_at": f"{row['shown_at']:%F %T.%f} UTC"}
            writer.writerows([row] * (number == 0) + [row.values()])
    (folder / "result.csv.metadata").write_bytes(b"\n\xff\x00")
    return OBJECTS


def firehose(rows, folder):
    (hour := folder / "2024" / "03" / "01" / "10").mkdir(parents=True)
    write_lines(hour / "stream-1-2024-03-01-10-00-00-5f2c", rows, end="")
    return {}


def ga4(rows, folder):
    """As BigQuery exports it: whole numbers are text, and parameters a list of keys and values."""

    def event(name, row, items, delay=0):
        sent = {"request": row["slate_id"], "query": row["query"] or "(not set)"}
        values = [
            {"key": k, "value": {"string_value": v, "int_value": None}} for k, v in sent.items()
        ]
        micros = round(row["shown_at"].timestamp() * 1000) * 1000 + delay
        keys = {"event_name": name, "event_timestamp": str(micros), "user_id": row["user_id"]}
        return keys | {"event_params": values, "items": [{"item_id": i["id"]} for i in items]}

    events = []
    for row in by_slate(rows, objects=True):
        events += [event("page_view", row, []), event("view_item_list", row, row["items"])]
        if clicked := [item for item in row["items"] if item["clicked"]]:
            events.append(event("click", row, clicked, delay=-2_000_000))
    write_lines(folder / "000000000000", events)
    names = {"item": "items.item_id", "time": "event_timestamp", "event_type": "event_name"}
    return CLICKS | {
        "impression_types": ["view_item_list"],
        "columns": names | {"slate": "event_params.request"},
        "format": {"nulls": ["(not set)"]},
        "features": {"context": {"event_params.query": "text"}},
    }


def objects(rows):
    return by_slate(rows, objects=True)


def arrays(rows):
    return by_slate(rows, listed=np.array)


WRITERS = {
    "DuckDB's CSV": by_duckdb("log.csv.zst", "FORMAT csv"),
    "DuckDB's lists": by_duckdb("log.csv", "FORMAT csv", by_slate, SLATES),
    "DuckDB's JSON": by_duckdb("log", "FORMAT json, ARRAY true", objects, OBJECTS),
    "DuckDB's Parquet": by_duckdb("log.parquet.gzip", "FORMAT parquet", objects, OBJECTS),
    "pandas' CSV": by_pandas("log.csv.xz", "to_csv"),
    "pandas' lists": by_pandas("log.csv", "to_csv", by_slate, SLATES),
    "pandas' JSON": by_pandas("log.json.bz2", "to_json"),
    "binary and decimal": binary_and_decimal,
    "Snowflake": snowflake,
    "Firehose": firehose,
    "GA4": ga4,
}
UNESCAPED = {  # these writers cannot tell a separator in a value from one between values
    "pandas' arrays": by_pandas("log.csv", "to_csv", arrays, SLATES),
    "pandas' objects": by_pandas("log.csv", "to_csv", objects, OBJECTS),
    "Hive": hive,
    "Athena": athena,
}
