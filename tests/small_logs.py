"""Small hand-made logs, laid out as `ingest` leaves them."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slaterank.config import load_params
from slaterank.pipeline import features
from slaterank.project.presets import preset_text, replace_keys
from slaterank.project.scaffold import create_project
from slaterank.store.repository import open_store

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
            (
                slate,
                user,
                item,
                position,
                *times,
                split,
                "phone",
                float(watch is not None),
                watch,
                None,
            )
            for position, (item, watch) in enumerate(watched.items())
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

    def project(self, rows, dated_items=(), **settings):
        """A project after the `features` stage. Item `x` has the tags `x!` and `all`."""
        text = replace_keys(replace_keys(preset_text("news"), SETTINGS), settings)
        project = create_project(self._folders.mktemp("logs") / "shop[1]", text)  # no glob
        self.rewrite(project, rows, dated_items)
        return project

    def rewrite(self, project, rows, dated_items=()):
        params = load_params(project.params_file)
        project.stage("ingest").mkdir(parents=True, exist_ok=True)
        project.impressions.unlink(missing_ok=True)
        pq.write_table(self.table(rows), project.impressions)
        for side, dated in (("user", ()), ("item", dated_items)):
            key = f"{side}_id"
            undated = [
                {key: id_, "event_timestamp": EPOCH, "group": f"g{id_}", "tags": [f"{id_}!", "all"]}
                for id_ in sorted({row[key] for row in rows})
            ]
            declared = {f.column: ATTRIBUTES[f.column] for f in params.attributes[side]}
            schema = pa.schema({key: pa.string(), "event_timestamp": TIME} | declared)
            pq.write_table(pa.Table.from_pylist([*undated, *dated], schema), project.profiles(side))
        project.outcome_ranges.write_text("{}")
        features.run(project, params)
        open_store(project, params)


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
        if isinstance(value, list):
            return [convert(each) for each in value]
        return "nan" if value != value else value

    return convert
