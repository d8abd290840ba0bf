"""The same work on Spark: history, Feast's point-in-time join and materialization.

No rows pass through the driver. The executors need the project folder at the driver's path.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feast import FeatureStore, RepoConfig

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import part
from slaterank.errors import SlaterankError
from slaterank.features.counters import COUNTERS, counted_groupings
from slaterank.folder import Project
from slaterank.store import feast_views, parts, training_set, views
from slaterank.store.queries import SPARK, Queries

try:
    from feast.infra.offline_stores.contrib.spark_offline_store.spark import SparkRetrievalJob
    from feast.infra.offline_stores.contrib.spark_offline_store.spark_source import SparkSource
    from pyspark.sql import DataFrame, SparkSession
except ImportError:
    raise SlaterankError(
        "`features.engine: spark` needs PySpark: install `slaterank[spark]`."
    ) from None

MASTER_VARIABLE = "SLATERANK_SPARK_MASTER"


def compute_views(project: Project, schema: Schema) -> None:
    queries = Queries(schema, SPARK)
    with _session(project) as spark:
        count = 1 + _read(spark, project.impressions, "impressions").count() // parts.PART_ROWS
        _read(spark, project.history, "history")
        for side in ("user", "item"):
            _read(spark, project.profiles(side), f"{side}s")
        for view, query in {
            views.USER_PROFILE: views.profiles(schema, "user", "users"),
            views.ITEM_PROFILE: views.profiles(schema, "item", "items"),
            views.ITEM_ROW: views.item_rows("items"),
            views.USER_HISTORY: queries.users("history"),
            views.ITEM_HISTORY: queries.items("history", "items"),
            views.SLATE: queries.slates("impressions", "items"),
        }.items():
            key = views.key(view)
            rows = spark.sql(query).repartitionByRange(count, key)
            with _as_parts(views.view_folder(project, view)) as staging:
                rows.sortWithinPartitions(key, columns.STAMP).write.parquet(staging)


def join_training_set(project: Project, schema: Schema) -> None:
    with _session(project) as spark, _store(project, schema) as store:
        impressions = _read(spark, project.impressions, "impressions")
        size = parts.part_rows(schema)
        pieces = spark.sql(f"""
            SELECT user_id,
                printf('%09d', (sum(n) OVER (ORDER BY user_id) - n) DIV {size}) AS _piece
            FROM (SELECT user_id, count(*) AS n FROM impressions GROUP BY 1)
        """)
        slates = impressions.where("position = 0").select(*training_set.slate_columns(schema))
        slates = _retrieve(store, training_set.slate_refs(schema), slates, columns.USER)
        shown = impressions.select(*training_set.impression_columns(schema))
        shown = _retrieve(store, training_set.item_refs(schema), shown, columns.ITEM)
        _read(spark, project.joined_items, "items")
        shown = _with_groups(spark, store, schema, shown)
        order = ["_piece", columns.USER, columns.SHOWN_AT, columns.SLATE]
        for joined, folder, within in (
            (slates, project.joined_slates, []),
            (shown, project.joined_impressions, [columns.POSITION]),
        ):
            cut = joined.join(pieces, columns.USER).select(*joined.columns, "_piece")
            with _as_parts(folder) as staging:
                ordered = cut.repartition("_piece").sortWithinPartitions(*order, *within)
                ordered.write.partitionBy("_piece").parquet(staging)


def _with_groups(
    spark: SparkSession, store: FeatureStore, schema: Schema, shown: DataFrame
) -> DataFrame:
    queries, groupings = Queries(schema, SPARK), counted_groupings(schema)
    profiles = spark.sql(f"""SELECT * FROM ({views.item_rows("items")}) JOIN (
        SELECT item_id, {columns.STAMP} {queries.first_values(groupings)} FROM items
    ) USING (item_id, {columns.STAMP})""").drop(columns.ITEM, columns.STAMP)
    keys, names = [columns.ITEM_ROW, columns.SHOWN_AT], shown.columns
    asked = shown.select(*keys).distinct().join(profiles, columns.ITEM_ROW).localCheckpoint()
    for feature in groupings:
        keyed = asked.selectExpr(*keys, f"{queries.group_key(feature)} AS item_id")
        found = _retrieve(store, training_set.group_refs(), keyed, columns.ITEM).drop(columns.ITEM)
        renamed = {name: training_set.of_group(feature, name) for name in COUNTERS}
        shown = shown.join(found.withColumnsRenamed(renamed), keys, "left")
        names = [*names, *renamed.values()]
    return shown.select(*names)


def for_each[Work](project: Project, work: list[Work], do: Callable[[Work], None]) -> None:
    """Do each piece of work on an executor."""
    with _session(project) as spark:
        spark.sparkContext.parallelize(work, len(work)).foreach(do)


def _retrieve(store: FeatureStore, refs: list[str], rows: DataFrame, key: str) -> DataFrame:
    """The rows with the features that were in force when they were shown."""
    entities = rows.select(key, rows[columns.SHOWN_AT].alias(columns.STAMP)).distinct()
    # Feast cuts the views off at the latest entity time, which it takes in the driver's time zone.
    beyond = entities.selectExpr(f"max({columns.STAMP}) + INTERVAL 1 DAY AS {columns.STAMP}")
    frame: Any = entities.unionByName(beyond, allowMissingColumns=True)
    job = store.get_historical_features(frame, refs)
    assert isinstance(job, SparkRetrievalJob)
    found = job.to_spark_df().withColumnRenamed(columns.STAMP, columns.SHOWN_AT)
    features = [ref.partition(":")[2] for ref in refs]
    joined = rows.join(found, [key, columns.SHOWN_AT]).select(*rows.columns, *features)
    return joined.localCheckpoint()  # or each later step would plan and run the join again


@contextmanager
def _store(project: Project, schema: Schema) -> Iterator[FeatureStore]:
    """The project's views on Feast's Spark store, in a registry of their own."""

    def source(view: str) -> SparkSource:
        path = _exactly(views.view_folder(project, view))
        return SparkSource(
            name=view, path=path, file_format="parquet", timestamp_field=columns.STAMP
        )

    with tempfile.TemporaryDirectory() as folder:
        config = RepoConfig(
            project="slaterank",
            registry=f"{folder}/registry.db",
            offline_store={"type": "spark"},
            online_store=None,
        )
        store = FeatureStore(folder, config)
        store.apply(list(feast_views.definitions(schema, source).values()))
        yield store


@contextmanager
def _session(project: Project) -> Iterator[SparkSession]:
    """Settings other than these come from Spark's own configuration."""
    master = os.environ.get(MASTER_VARIABLE, "local[*]")
    settings = {
        "spark.master": master,
        "spark.app.name": "slaterank",
        "spark.ui.enabled": "false",
        "spark.log.level": "ERROR",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.sql.warehouse.dir": str(project.state / "spark"),
    }
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        settings |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
    with SparkSession.builder.config(map=dict(settings)).getOrCreate() as spark:
        yield spark


def _read(spark: SparkSession, path: Path, name: str) -> DataFrame:
    spark.read.parquet(_exactly(path)).createOrReplaceTempView(name)
    return spark.table(name)


def _exactly(path: Path) -> str:
    """Spark reads every path as a glob, though it writes to one as it is."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", str(path))


@contextmanager
def _as_parts(folder: Path) -> Iterator[str]:
    """A path for Spark to write to. Its files then become the folder's parts, in order."""
    shutil.rmtree(folder, ignore_errors=True)
    staging = folder / "staging"
    yield str(staging)
    for number, file in enumerate(sorted(staging.rglob("part-*.parquet"))):
        file.rename(part(folder, number))
    shutil.rmtree(staging)
