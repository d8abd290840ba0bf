import pandas as pd
import pyarrow.parquet as pq
import pytest

from slaterank.config.news import News
from slaterank.simulation.logs import VISITS_PER_PIECE, write_logs

FILES = ("impressions.parquet", "users.parquet", "items.parquet")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("news")
    write_logs(News(users=2000, items=700, visits=3), folder)
    return folder


def test_the_logs_hold_nine_past_days_of_slates_of_ten(folder):
    log = pd.read_parquet(folder / "impressions.parquet")
    slates = log.groupby("slate_id")
    assert (slates.item_id.nunique() == 10).all()
    assert (slates[["user_id", "shown_at", "device", "daypart"]].nunique() == 1).all(axis=None)
    assert log.position.tolist() == list(range(10)) * len(slates)
    assert log.shown_at.is_monotonic_increasing
    assert log.shown_at.dt.date.nunique() == 9
    assert log.shown_at.max() < pd.Timestamp.now("UTC")
    assert (log.watch_s.notna() == log.clicked).all()


def test_the_sizes_are_those_asked_for(folder):
    log, users, items = (pd.read_parquet(folder / name) for name in FILES)
    assert (len(users), len(items)) == (2000, 700)
    assert len(log) == pytest.approx(2000 * 3 * 10, rel=0.03)
    assert set(log.user_id) == set(users.user_id)
    assert set(log.item_id) <= set(items.item_id)


def test_an_articles_first_tag_lies_in_its_category(folder):
    items = pd.read_parquet(folder / "items.parquet")
    assert (items.tags.str[0].str.split("-").str[0] == items.category).all()
    assert set(items.tags.map(len)) == {1, 2}


def test_the_log_is_written_in_pieces(folder):
    log = pq.read_metadata(folder / "impressions.parquet")
    assert (log.num_row_groups, log.row_group(0).num_rows) == (2, 10 * VISITS_PER_PIECE)


def test_the_seed_decides_every_byte(tmp_path):
    def written(name, seed):
        write_logs(News(users=50, seed=seed), tmp_path / name)
        return [(tmp_path / name / file).read_bytes() for file in FILES]

    first = written("first", 0)
    assert first == written("again", 0)
    assert set(first).isdisjoint(written("other", 1))
