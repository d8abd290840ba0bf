"""The readers of MovieLens and of Metarank's events."""

import hashlib
import os
import threading
import zipfile
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from slaterank.errors import SlaterankError
from slaterank.ingest.files.movielens import download

pytestmark = pytest.mark.slow

MOVIELENS = {
    "data": {"reader": "movielens", "slate_size": 20},
    "features.user": {"age": "category", "zip": "category", "zip_region": "category"},
    "features.item": {"genres": "categories", "year": "number"},
    "tasks": {"like": {"column": "rating", "kind": "binary", "threshold": 4}},
}
METARANK = {"data.reader": "metarank", "tasks.click.column": "click"}


@pytest.fixture
def films(tmp_path):
    """Made-up ratings in the layout of MovieLens-1M."""
    ratings = "".join(f"1::{n}::{n % 5 + 1}::{970_000_000 + n // 3}\n" for n in range(45))
    with zipfile.ZipFile(tmp_path / "films.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", ratings)
        archive.writestr("ml-1m/users.dat", "1::M::35::7::01234\n")
        archive.writestr(
            "ml-1m/movies.dat", "0::Été: 2 (1999) (2001)::War|Drama\n".encode("latin-1")
        )
        archive.extractall(tmp_path)
    return tmp_path / "films.zip"


@pytest.fixture
def real():
    if not (folder := os.environ.get("SLATERANK_DATA")):
        pytest.skip("SLATERANK_DATA is not set")
    return Path(folder)


@pytest.mark.parametrize("source", ["films.zip", "ml-1m"])
def test_movielens_from_the_zip_or_the_folder(logs, films, source):
    logs.ingest(**MOVIELENS, **{"data.impressions": source})
    assert list(Counter(logs.rows("slate_id")).values()) == [20, 20, 5]
    assert sum(logs.rows("label_like")) == 18
    assert logs.rows("age", "zip", "zip_region", side="user") == [("35", "01234", "01")]
    assert logs.rows("genres", "year", side="item")[0] == (["War", "Drama"], 2001)


def test_a_folder_that_is_not_movielens_is_named(logs):
    assert "does not hold ratings.dat" in logs.refusal(**MOVIELENS, **{"data.impressions": "none"})


def test_the_download_is_verified_and_kept(films, tmp_path):
    md5, target = hashlib.md5(films.read_bytes()).hexdigest(), tmp_path / "cache" / "ml-1m.zip"
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/films.zip"
        try:
            with pytest.raises(SlaterankError, match="does not match the known hash"):
                download(target, url, "0" * 32)
            with pytest.raises(SlaterankError, match=r"cannot be downloaded .*404"):
                download(target, url + ".gone", md5)
            assert not target.exists()
            assert download(target, url, md5).read_bytes() == films.read_bytes()
            assert download(target, url + ".gone", md5) == target
        finally:
            server.shutdown()


def test_metarank_events_of_every_kind(logs):
    def event(kind, second, fields=(), **keys):
        named = [{"name": name, "value": value} for name, value in dict(fields).items()]
        return {
            "event": kind,
            "timestamp": 1_700_000_000_000 + 1000 * second,
            "fields": named,
        } | keys

    events = [
        event("item", 0, {"colour": ["red", "tan"], "price": 5}, item="a"),
        event("item", 20, {"colour": "red", "price": 4.5}, item="a"),
        event("user", 0, {"member": True}, user="u"),
        event("ranking", 10, {"query": "hat"}, id="r1", user="u", items=[{"id": "b"}, {"id": "a"}]),
        event("ranking", 30, id="r2", session="visit", items=[{"id": "a"}]),
        event("interaction", 12, type="click", ranking="r1", item="a"),
        event("interaction", 13, {"total": 9}, type="buy", ranking="r1", item="a"),
        event("interaction", 14, type="click", item="a"),
    ]
    features = {"item": {"colour": "categories", "price": "number"}}
    features |= {"user": {"member": "category"}, "context": {"query": "category"}}
    settings = {"data.impressions": "events.jsonl", "data.columns.event_value": "total"}
    settings |= {"tasks.spend": {"column": "buy", "kind": "regression"}}
    logs.ingest(events, features=features, **METARANK, **settings)
    assert logs.rows("user_id", "item_id", "query", "label_click", "label_spend") == [
        ("u", "b", "hat", 0, None),
        ("u", "a", "hat", 1, 9),
        ("~visitor:session:visit", "a", None, 0, None),
    ]
    assert logs.rows("colour", "price", side="item")[:2] == [(["red", "tan"], 5), (["red"], 4.5)]
    assert logs.rows("member", side="user") == ["true"]  # a visitor has no attributes
    assert logs.counted("neither a slate, nor a user") == 1


@pytest.mark.soak
def test_all_of_movielens_is_kept(logs, real):
    logs.ingest(**MOVIELENS, **{"data.impressions": str(real / "ml-1m")})
    assert (logs.summary["impressions"], logs.summary["users"]) == (1_000_209, 6040)


def test_all_of_ranklens_is_kept(logs, real):
    logs.ingest(**METARANK, **{"data.impressions": str(real / "ranklens" / "events.jsonl.gz")})
    assert (logs.summary["impressions"], sum(logs.rows("label_click"))) == (9800 * 24, 46_125)
