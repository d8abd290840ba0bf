from datetime import timedelta

import pandas as pd
import pyarrow.parquet as pq
import pytest
from feast import FeatureView, Field, FileSource
from feast.types import Int64, String

from slaterank import database
from slaterank.config import load_params
from slaterank.store import parts
from slaterank.store.join import join_training_set
from slaterank.store.repository import open_store

LABELS = ["label_click", "label_watch"]


def registered(project):
    return open_store(project, load_params(project.params_file))


def joined(project):
    join_training_set(project, load_params(project.params_file))
    return pq.read_table(project.joined_slates), pq.read_table(project.joined_impressions)


def test_each_slate_sees_what_was_known_before_it(logs):
    rows = logs.slate("1", "u", 0, {"a": 5.0, "b": None}) + logs.slate("2", "u", 0, {"a": None})
    rows += logs.slate("3", "u", 60, {"b": None, "a": None})
    change = {"item_id": "b", "event_timestamp": logs.at(60), "tags": [], "price": 2.0}
    slates, impressions = joined(project := logs.project(rows, dated_items=[change]))
    assert slates.select(["slate_id", "group", "user_impressions"]).to_pydict() == {
        "slate_id": ["1", "2", "3"],
        "group": ["gu"] * 3,
        "user_impressions": [None, None, 3],
    }
    frame = slates.to_pandas()[["slate_id", "user_id"]].assign(event_timestamp=slates["shown_at"])
    lists = ["user_history:recent_items", "slate:slate_categories"]
    found = registered(project).get_historical_features(frame, lists).to_arrow()
    assert found["recent_items"].to_pylist() == [None, None, ["a", "a", "b"]]
    assert found["slate_categories"].to_pylist() == [["a!", "b!"], ["a!"], ["", "a!"]]
    profiles = pq.read_table(project.joined_items).take(impressions["item__row"].to_numpy() - 1)
    impressions = impressions.append_column("price", profiles["price"])
    assert impressions.select(["item_id", "price", "item_click_rate"]).to_pydict() == {
        "item_id": ["a", "b", "a", "b", "a"],
        "price": [None, None, None, 2.0, None],
        "item_click_rate": [None, None, None, 0.0, 0.5],
    }


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_slates_outcomes_change_nothing_that_it_or_an_earlier_slate_sees(logs, plain, seed):
    rows = logs.random_slates(seed)
    target = min(rows, key=lambda row: abs(row["known_at"] - logs.at(100)))
    flipped = [
        row | {"label_click": 1 - row["label_click"], "label_watch": 999.0}
        if row["slate_id"] == target["slate_id"]
        else row
        for row in rows
    ]
    for before, after in zip(
        joined(logs.project(rows)), joined(logs.project(flipped)), strict=True
    ):
        seen = [name for name in before.column_names if name not in LABELS]
        pairs = zip(plain(before.select(seen)), plain(after.select(seen)), strict=True)
        changed = [old["shown_at"] for old, new in pairs if old != new]
        assert min(changed) > target["known_at"]


def test_held_out_outcomes_reach_no_feature_of_a_random_split(logs, plain):
    rows = logs.random_slates(0)
    flipped = [
        r | {"label_click": 1.0, "label_watch": 9.0} if r["split"] == "test" else r for r in rows
    ]
    one, other = (joined(logs.project(each, **{"split.by": "row"})) for each in (rows, flipped))
    assert plain(one[0]) == plain(other[0])
    assert plain(one[1].drop_columns(LABELS)) == plain(other[1].drop_columns(LABELS))


@pytest.mark.slow
def test_small_parts_hold_the_same_rows_and_the_same_bytes_each_time(logs, plain, monkeypatch):
    rows = logs.random_slates(1)
    whole = joined(logs.project(rows))
    monkeypatch.setattr(parts, "PART_ROWS", 15)
    projects = logs.project(rows), logs.project(rows)
    for project in projects:
        assert plain(list(joined(project))) == plain(list(whole))
    assert len(whole[1]) == len(rows)
    assert (
        len(database.parts(project.joined_slates))
        == len(database.parts(project.joined_impressions))
        > 2
    )
    one, other = (
        [f.read_bytes() for f in sorted(p.root.glob("artifacts/*/*/*"))] for p in projects
    )
    assert one == other


def test_the_training_set_holds_each_event_once_however_long_the_histories(logs):
    rows = [logs.slate(f"{user}{n}", user, n, {"a": None})[0] for user in "uv" for n in range(30)]
    slates, _ = joined(project := logs.project(rows, **{"features.history.recent_items": 30}))
    assert len(pq.read_table(project.joined_history)) == len(rows)
    assert not [name for name in slates.column_names if name.startswith(("recent", "history"))]


def test_a_schema_without_attributes_has_all_views(logs):
    project = logs.project(logs.random_slates(2), **{"features.user": {}, "features.item": {}})
    slates, impressions = joined(project)
    assert not [name for name in slates.column_names + impressions.column_names if "listed" in name]
    store = registered(project)
    assert {view.name: view.online for view in store.list_feature_views()} == {
        **dict.fromkeys(("user_profile", "user_history", "item_profile", "item_history"), True),
        "slate": False,
        "item_row": False,
    }
    served = store.get_feature_service("serving").feature_view_projections
    assert "slate" not in [view.name for view in served]


def test_plain_feast_keeps_repeated_and_unknown_rows_in_order(logs):
    project = logs.project(logs.slate("1", "7", 0, {"a": 5.0}))
    times = [logs.at(minute).replace(tzinfo=None) for minute in (9, 9, 9, 0)]
    frame = pd.DataFrame({"user_id": [7, 8, 7, 7], "event_timestamp": times}, index=[5, 3, 3, 0])
    store = registered(project)
    job = store.get_historical_features(frame, ["user_history:user_impressions"], True)
    assert job.to_arrow()["user_history__user_impressions"].to_pylist() == [1, None, 1, None]


def test_a_users_own_view_may_name_a_glob_or_share_our_files(logs):
    project = logs.project(logs.slate("1", "7", 0, {"a": 5.0}))
    store = registered(project)
    frame = pd.DataFrame({"user_id": ["7"], "event_timestamp": [logs.at(9)]})
    for name, files in ("folder", ""), ("pattern", "/part-*.parquet"):
        path = f"../artifacts/features/user_history{files}"
        view = FeatureView(
            name=name,
            entities=[store.get_entity("user_id")],
            schema=[
                Field(name="user_id", dtype=String),
                Field(name="user_impressions", dtype=Int64),
            ],
            source=FileSource(name=name, path=path, timestamp_field="event_timestamp"),
            ttl=timedelta(days=1),
        )
        store.apply([view])
        job = store.get_historical_features(frame, [f"{name}:user_impressions"])
        assert job.to_arrow()["user_impressions"].to_pylist() == [1]
