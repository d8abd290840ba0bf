"""Whoever writes a log, the same training rows come of it."""

import shutil
from functools import partial

import psycopg
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tests.ingest import exports
from tests.ingest.exports import NAMES, OBJECTS, SLATES, UNESCAPED, WRITERS, random_log
from tests.store.conftest import postgres  # noqa: F401

pytestmark = pytest.mark.slow

SEEDED = settings(
    max_examples=3,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SEEDS = st.integers(0, 10**6)


def assert_reads_as_written(logs, rows, writer):
    """And again as Windows saves its text files."""
    shutil.rmtree(folder := logs.project.root / "out", ignore_errors=True)
    folder.mkdir()
    keys = dict(writer(rows, folder))
    features = keys.pop("features", {"context": {"query": "text"}})
    sections = {"features": features} | ({"tasks": keys.pop("tasks")} if "tasks" in keys else {})
    query = next(iter(features["context"])).replace(".", "_")
    expected = sorted(
        tuple((row | {"user_id": row["user_id"] or f"~visitor:slate:{row['slate_id']}"}).values())
        for row in rows
    )
    for _ in range(2):
        logs.ingest(data=keys | {"impressions": "out"}, **sections)
        assert sorted(logs.rows(*NAMES[:5], "label_click", query)) == expected
        texts = [path for path in folder.rglob("*") if is_text(path)]
        for path in texts:
            path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
        if not texts:
            break


def is_text(path):
    content = path.read_bytes() if path.is_file() else b"\0"
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


@pytest.mark.parametrize("name", WRITERS)
@SEEDED
@given(seed=SEEDS)
def test_an_export_reads_as_the_log_that_it_is_of(logs, name, seed):
    assert_reads_as_written(logs, random_log(seed), WRITERS[name])


@pytest.mark.parametrize("name", UNESCAPED)
@SEEDED
@given(seed=SEEDS)
def test_so_does_one_that_escapes_nothing(logs, name, seed):
    rows = random_log(seed, exports.PLAIN_ITEMS, ['"best" of', "c:\\new", None])
    assert_reads_as_written(logs, rows, UNESCAPED[name])


GROUPED = "SELECT slate_id, user_id, shown_at, query, {} FROM log GROUP BY 1, 2, 3, 4"
ARRAYS = GROUPED.format(
    "array_agg(item_id ORDER BY position) item_id, array_agg(clicked ORDER BY position) clicked"
)
JSONB = GROUPED.format(
    "jsonb_agg(jsonb_build_object('id', item_id, 'clicked', clicked) ORDER BY position) items"
)
TEXT = {"quote": "", "backslashes": True}


@pytest.mark.parametrize(
    ("query", "options", "keys"),
    [
        ("TABLE log", "", {"format": TEXT | {"header": NAMES}}),
        ("TABLE log", "CSV", {"format": {"header": NAMES}}),
        (ARRAYS, "CSV HEADER", SLATES),
        (ARRAYS, "HEADER", SLATES | {"format": TEXT}),
        (JSONB, "CSV HEADER", OBJECTS),
        (JSONB, "HEADER", OBJECTS | {"format": TEXT}),
    ],
    ids=range(6),
)
@SEEDED
@given(seed=SEEDS)
def test_postgresql(logs, postgres, query, options, keys, seed):  # noqa: F811
    def write(rows, folder):
        with psycopg.connect(postgres.url()) as db, db.cursor() as cursor:
            cursor.execute("SET client_encoding = 'UTF8'; SET timezone = 'Asia/Kolkata'")
            cursor.execute("""CREATE TEMP TABLE log (slate_id text, user_id text, item_id text,
                shown_at timestamptz, position int, clicked bool, query text)""")
            cells = [list(row.values()) for row in rows]
            cursor.executemany(f"INSERT INTO log VALUES ({', '.join(['%s'] * 7)})", cells)
            with cursor.copy(f"COPY ({query}) TO STDOUT {options}") as copy:
                (folder / "log").write_bytes(b"".join(copy))
        return keys

    assert_reads_as_written(logs, random_log(seed), write)


@pytest.mark.soak
def test_spark(logs):
    pytest.importorskip("pyspark")
    from slaterank.store.spark import _session

    def write(form, keys, rows, folder):
        frame = spark.createDataFrame(pa.Table.from_pylist(rows))
        getattr(frame.coalesce(2).write.mode("overwrite"), form)(str(folder))
        return keys

    text = {"format": {"header": NAMES, "backslashes": True}}
    with _session(logs.project) as spark:
        for seed, (form, keys) in enumerate({"csv": text, "json": {}, "parquet": {}}.items()):
            assert_reads_as_written(logs, random_log(seed), partial(write, form, keys))
