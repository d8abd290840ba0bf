"""Small hand-made logs: laid out as `ingest` leaves them, or as files for it to read."""

import random
import shutil
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config import load_params
from slaterank.features.history import HistoryRules
from slaterank.ingest import merging
from slaterank.pipeline import features, ingest
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.store.join import join_training_set

START = datetime(2024, 1, 1, tzinfo=UTC)
EPOCH = datetime.fromtimestamp(0, UTC)
TIME = pa.timestamp("us", "UTC")
SETTINGS = {
    "features": {
        "user": {"group": "category"},
        "item": {"tags": "categories", "price": "number"},
        "context": {"device": "category"},
        "history": {"recent_items": 3},
    },
    "tasks": {
        "click": {"column": "clicked", "kind": "binary"},
        "watch": {"column": "watch_s", "kind": "regression", "given": "click"},
    },
}
IMPRESSIONS = pa.schema(
    dict.fromkeys(("slate_id", "user_id", "item_id"), pa.string())
    | {"position": pa.int32(), "shown_at": TIME, "known_at": TIME}
    | dict.fromkeys(("split", "device"), pa.string())
    | dict.fromkeys(("label_click", "label_watch", "row__weight"), pa.float64())
)
ATTRIBUTES = {"group": pa.string(), "tags": pa.list_(pa.string()), "price": pa.float64()}


class Logs:
    """Builds projects from slates. Times are minutes after the start."""

    def __init__(self, folders):
        self._folders = folders

    @staticmethod
    def at(minute):
        return START + timedelta(minutes=minute)

    def slate(self, slate, user, minute, watched, known=None, split="train"):
        """`watched` maps each item, in order, to its watch time, or to None without a click."""
        times = (self.at(minute), self.at(minute if known is None else known))
        rows = [
            (slate, user, item, position, *times, split, "phone", 1.0 * (s is not None), s, None)
            for position, (item, s) in enumerate(watched.items())
        ]
        return [dict(zip(IMPRESSIONS.names, row, strict=True)) for row in rows]

    def random_slates(self, seed, count=40):
        draw, rows = random.Random(seed), []
        for number in range(count):
            items = draw.sample(["007", "7", "é", "a b", "it's", "NA"], draw.randint(1, 5))
            watched = {item: draw.choice([None, draw.uniform(0, 100)]) for item in items}
            minute, user = draw.randrange(0, 300, 10), draw.choice(["0", "null", "o'c", "ü"])
            known, split = minute + draw.choice([0, 0, 70]), draw.choice(["train", "train", "test"])
            rows += self.slate(f"s{number}", user, minute, watched, known, split)
        return rows

    @staticmethod
    def table(rows):
        order = [(key, "ascending") for key in ("user_id", "shown_at", "slate_id", "position")]
        return pa.Table.from_pylist(rows, IMPRESSIONS).sort_by(order)

    def history(self, db, schema, rows, hide=False):
        """A row is shown with no outcome, and has its own at `known_at`."""
        db.register("logged", self.table(rows))
        none = "shown_at AS known_at, 0::DOUBLE AS label_click, NULL::DOUBLE AS label_watch"
        reports = f"""(SELECT *, true AS _shows, {hide} AND split <> 'train' AS _hidden FROM (
            FROM logged UNION ALL SELECT * REPLACE ({none}) FROM logged WHERE known_at > shown_at
        ))"""
        events = merging.history(schema, reports, HistoryRules(schema).context)
        return db.sql(f"FROM ({events}) ORDER BY {merging.HISTORY_ORDER}").to_arrow_table()

    def project(self, rows, dated_items=(), **settings):
        """A project after the `features` stage. Item `x` has the tags `x!` and `all`."""
        self.rewrite(project := self._empty(settings), rows, dated_items)
        return project

    def rewrite(self, project, rows, dated_items=()):
        params = load_params(project.params_file)
        project.stage("ingest").mkdir(parents=True, exist_ok=True)
        for file in project.stage("ingest").iterdir():
            file.unlink()
        pq.write_table(self.table(rows), project.impressions)
        with duckdb.connect() as db:
            history = self.history(db, params, rows, params.split.by != "time")
        pq.write_table(history, project.history)
        pq.write_table(profiles(params, "user", rows), project.profiles("user"))
        pq.write_table(profiles(params, "item", rows, dated_items), project.profiles("item"))
        project.ingested.write_text('{"ranges": {}, "through": 0, "window": null}')
        features.run(project, params)

    def shop(self, rows, **settings):
        """The same through the real `ingest`, which `run` repeats with the feedback."""
        files = {name: f"{name}.parquet" for name in ("impressions", "users", "items")}
        project = self._empty({"data": files} | settings)
        params, logged = load_params(project.params_file), self.table(rows)
        logged = logged.rename_columns({"label_click": "clicked", "label_watch": "watch_s"})
        pq.write_table(logged, project.root / files["impressions"])
        for side in ("user", "item"):
            undated = profiles(params, side, rows).drop_columns("event_timestamp")
            pq.write_table(undated, project.root / files[f"{side}s"])
        self.run(project)
        return project

    @staticmethod
    def run(project, join=False):
        params = load_params(project.params_file)
        shutil.rmtree(project.root / "artifacts", ignore_errors=True)  # as DVC does
        for step in (ingest.run, features.run, *[join_training_set] * join):
            step(project, params)

    def _empty(self, settings):
        text = replace_keys(replace_keys(preset_text("news"), SETTINGS), settings)
        return create_project(self._folders.mktemp("logs") / "shop[1]", text)  # no glob


def profiles(params, side, rows, dated=()):
    key = f"{side}_id"
    undated = [
        {key: id_, "event_timestamp": EPOCH, "group": f"g{id_}", "tags": [f"{id_}!", "all"]}
        for id_ in sorted({row[key] for row in rows})
    ]
    declared = {f.column: ATTRIBUTES[f.column] for f in params.attributes[side]}
    schema = pa.schema({key: pa.string(), "event_timestamp": TIME} | declared)
    return pa.Table.from_pylist(sorted([*undated, *dated], key=itemgetter(key)), schema)


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    return Logs(tmp_path_factory)


@pytest.fixture(scope="session")
def plain():
    """Makes values comparable: NaN, which equals nothing, becomes text."""

    def convert(value):
        if isinstance(value, pa.Table):
            return convert(value.to_pylist())
        if isinstance(value, dict):
            return {key: convert(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [convert(each) for each in value]
        return "nan" if value != value else value

    return convert
