import time

import pyarrow.parquet as pq
import pytest

from slaterank import database
from slaterank.config import load_params
from slaterank.store import parts
from slaterank.store.join import join_training_set
from slaterank.store.materialize import materialize
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.snapshot import Snapshot

pytestmark = pytest.mark.slow

pytest.importorskip("pyspark")

# With so few rows, planning and compiling are nearly all of the time.
QUICK = [
    "sql.shuffle.partitions=1",
    "sql.codegen.wholeStage=false",
    "sql.codegen.factoryMode=NO_CODEGEN",
    "sql.adaptive.enabled=false",
    "sql.autoBroadcastJoinThreshold=-1",
    "sql.constraintPropagation.enabled=false",
    "sql.ui.explainMode=simple",
    "python.sql.dataFrameDebugging.enabled=false",
]


@pytest.fixture
def west_of_greenwich(monkeypatch):
    monkeypatch.setenv("TZ", "PST8")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("west_of_greenwich")
@pytest.mark.soak
def test_spark_gives_the_same_training_set_and_online_values(logs, plain, redis_url, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 70)
    monkeypatch.setenv("SLATERANK_SPARK_MASTER", "local[1]")
    quick = " ".join(f"--conf spark.{setting}" for setting in QUICK)
    java = "--driver-java-options '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC'"
    monkeypatch.setenv("PYSPARK_SUBMIT_ARGS", f"{quick} {java} pyspark-shell")
    rows = logs.random_slates(0)
    change = {"item_id": "7", "event_timestamp": logs.at(100), "tags": [], "price": 2.5}

    def results(engine):
        project = logs.project(rows, [change], **{"features.engine": engine, "split.by": "row"})
        params, url = load_params(project.params_file), f"{redis_url}?project={engine}"
        join_training_set(project, params)
        files = database.parts(project.joined_slates) + database.parts(project.joined_impressions)
        tables = [pq.read_table(file) for file in files]
        materialize(project, Snapshot(project.root), url)
        online = OnlineFeatures(params, url, 1)
        users = [online.user(user) for user in sorted({row["user_id"] for row in rows})]
        items = {row["item_id"]: row for batch in online.changed_items() for row in plain(batch)}
        return [table.column_names for table in tables], plain(tables), plain(users), items

    expected = results("duckdb")
    assert len(expected[0]) == 4
    assert results("spark") == expected
