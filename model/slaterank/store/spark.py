"""The same work on Spark: history, Feast's point-in-time join and materialization.

No rows pass through the driver. The executors need the project folder at the driver's path.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from feast import FeatureStore, RepoConfig

from slaterank import columns
from slaterank.config.schema import Schema
from slaterank.database import part
from slaterank.errors import SlaterankError
from slaterank.features.history import SPARK, HistoryQueries
from slaterank.folder import Project
from slaterank.store import feast_views, parts, views
from slaterank.store.training_set import (
    IMPRESSION_VIEWS,
    SLATE_VIEWS,
    feature_refs,
    impression_columns,
    slate_columns,
)

try:
    from feast.infra.offline_stores.contrib.spark_offline_store.spark import SparkRetrievalJob
    from feast.infra.offline_stores.contrib.spark_offline_store.spark_source import SparkSource
    from pyspark.sql import DataFrame, SparkSession
except ImportError:
    raise SlaterankError(
        "`features.engine: spark` needs PySpark: install `slaterank[spark]`."
    ) from None

MASTER_VARIABLE = "SLATERANK_SPARK_MASTER"

Work = TypeVar("Work")


def compute_views(project: Project, queries: HistoryQueries) -> None:
    with _session(project) as spark:
        count = 1 + _read(spark, project.impressions, "impressions").count() // parts.PART_ROWS
        for side in ("user", "item"):
            _read(spark, project.profiles(side), f"{side}s")
        for view, query in {
            views.USER_PROFILE: views.profiles(queries.of, "user", "users"),
            views.ITEM_PROFILE: views.profiles(queries.of, "item", "items"),
            views.ITEM_ROW: views.item_rows("items"),
            views.USER_HISTORY: queries.users("impressions", "items", SPARK),
            views.ITEM_HISTORY: queries.items("impressions", SPARK),
            views.SLATE: queries.slates("impressions", "items", SPARK),
        }.items():
            key = views.key(view)
            rows = spark.sql(query).repartitionByRange(count, key)
            with _as_parts(views.view_folder(project, view)) as staging:
                rows.sortWithinPartitions(key, columns.STAMP).write.parquet(staging)


def join_training_set(project: Project, schema: Schema) -> None:
    with _session(project) as spark, _store(project, schema) as store:
        impressions = _read(spark, project.impressions, "impressions")
        pieces = spark.sql(f"""
            SELECT user_id,
                printf('%09d', (sum(n) OVER (ORDER BY user_id) - n) DIV {parts.PART_ROWS}) AS _piece
            FROM (SELECT user_id, {parts.user_weight(schema)} AS n FROM impressions GROUP BY 1)
        """)
        slates = impressions.where("position = 0").select(*slate_columns(schema))
        shown = impressions.select(*impression_columns(schema))
        order = ["_piece", columns.USER, columns.SHOWN_AT, columns.SLATE]
        for rows, names, folder, within in (
            (slates, SLATE_VIEWS, project.joined_slates, []),
            (shown, IMPRESSION_VIEWS, project.joined_impressions, [columns.POSITION]),
        ):
            joined = _retrieve(store, schema, names, rows)
            cut = joined.join(pieces, columns.USER).select(*joined.columns, "_piece")
            with _as_parts(folder) as staging:
                ordered = cut.repartition("_piece").sortWithinPartitions(*order, *within)
                ordered.write.partitionBy("_piece").parquet(staging)


def for_each(project: Project, work: list[Work], do: Callable[[Work], None]) -> None:
    """Do each piece of work on an executor."""
    with _session(project) as spark:
        spark.sparkContext.parallelize(work, len(work)).foreach(do)


def _retrieve(
    store: FeatureStore, schema: Schema, names: Iterable[str], rows: DataFrame
) -> DataFrame:
    """The rows with the features that were in force when they were shown."""
    keys, refs = sorted({views.key(view) for view in names}), feature_refs(schema, names)
    entities = rows.select(*keys, rows[columns.SHOWN_AT].alias(columns.STAMP)).distinct()
    # Feast cuts the views off at the latest entity time, which it takes in the driver's time zone.
    beyond = entities.selectExpr(f"max({columns.STAMP}) + INTERVAL 1 DAY AS {columns.STAMP}")
    frame: Any = entities.unionByName(beyond, allowMissingColumns=True)
    job = store.get_historical_features(frame, refs)
    assert isinstance(job, SparkRetrievalJob)
    found = job.to_spark_df().withColumnRenamed(columns.STAMP, columns.SHOWN_AT)
    features = [ref.partition(":")[2] for ref in refs]
    return rows.join(found, [*keys, columns.SHOWN_AT]).select(*rows.columns, *features)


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
