import multiprocessing
import resource
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from operator import itemgetter

import pyarrow.parquet as pq
import pytest
import redis
from tests.store.posting import items, logged_slates, outcome, serve, shown, wait_until

from slaterank.errors import SlaterankError
from slaterank.features.messages import RequestError
from slaterank.folder import Project
from slaterank.store.feedback import items as item_updates
from slaterank.store.feedback import log as feedback_log
from slaterank.store.feedback.database import SQLite
from slaterank.store.feedback.live import FeedbackUnavailableError, LiveFeedback
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.messages import Acknowledgement
from slaterank.store.feedback.reports import Report, Row, reports_of
from slaterank.store.in_memory import SnapshotFeatures
from slaterank.store.redis.rows import ViewRows
from slaterank.store.snapshot import Snapshot

on_either_log = pytest.mark.usefixtures("either_log")


def state(source, users):
    """The counters of items and groups, and the users' counts and lists."""
    counters = {
        (key, name): value
        for key, row in items(source).items()
        for name, value in row.items()
        if name.startswith(("item_", "counters_")) and name != "item_id"
    }
    shared = ("user_", "recent_")
    return counters, [
        {n: v for n, v in source.user(u).items() if n.startswith(shared)} for u in users
    ]


def ingested(logs, project, *names):
    logs.run(project)
    return list(map(itemgetter(*names), pq.read_table(project.impressions).to_pylist()))


@pytest.fixture(scope="module")
def unchanged(logs):
    return logs.shop(logs.slate("old", "u", 0, {"a": None, "b": None}))


@pytest.fixture
def project(unchanged, tmp_path):
    return Project(shutil.copytree(unchanged.root, tmp_path / "shop[1]", symlinks=True))


@pytest.fixture
def online(project, redis_url):
    return serve(project, redis_url)


@pytest.fixture
def live(project, redis_url, online):
    with LiveFeedback(project, redis_url) as feedback:
        yield feedback


@on_either_log
def test_a_click_after_its_impression_is_in_redis_when_acknowledged(live, online, plain):
    assert live.post(shown(1, "u", ["b", 7])) == Acknowledgement(received=2, new=2, applied=True)
    assert online.user("u")["recent_click"] == [0, 0, 0]
    live.post(outcome("1", "u", "7", click=True, watch=12))
    user = plain(online.user("u"))
    assert user["recent_items"] == ["b", "b", "7"]
    assert (user["recent_click"], user["recent_watch"]) == ([0, 0, 1], ["nan", "nan", 12])
    assert (user["user_impressions"], user["user_click_rate"], user["group"]) == (4, 0.25, "gu")


def test_a_bad_body_leaves_those_posted_with_it_unharmed(live, online):
    bodies = [shown("s", "u", ["c"], context={"dropped": 1}), b"[]", shown("t", "v", ["d"])]
    first, bad, last = live.post_together(bodies, retired={"context.dropped"})
    assert first == last == Acknowledgement(received=1, new=1, applied=True)
    assert bad.status == 400
    assert [online.user(user)["recent_items"][-1] for user in "uv"] == ["c", "d"]


@on_either_log
def test_a_repeat_counts_once_and_leaves_the_log_as_it_is(project, live, online, logs):
    body = shown("s", "new", ["a"], logs.at(5), context={"device": "tv"})
    live.post(body)
    files = {file: file.read_bytes() for file in project.feedback.iterdir()}
    assert live.post(body) == Acknowledgement(received=1, new=0, applied=True)
    assert {file: file.read_bytes() for file in project.feedback.iterdir()} == files
    assert online.user("new")["user_impressions"] == 1
    assert ingested(logs, project, "device") == ["tv", "phone", "phone"]


def test_a_retry_with_no_time_is_a_repeat_too(live, online):
    bodies = shown("first", "new", ["a"]), shown("second", "new", ["b"])
    assert [live.post(body).new for body in (*bodies, bodies[0])] == [1, 1, 0]
    assert online.user("new")["recent_items"] == ["a", "b"]


@on_either_log
def test_the_longest_ids_are_stored(live, online):
    name = "".join(chr(0x10000 + 7919 * number % 65_536) for number in range(1000))
    assert live.post(shown(name, name, [name])).applied
    assert online.user(name)["recent_items"] == [name]


@on_either_log
def test_an_event_with_no_user_is_that_of_its_slate_whichever_comes_first(live, online):
    early = outcome("s", None, "c", click=1)
    for body in (early, shown("s", "new", ["c", "d", "e"]), outcome("s", None, "d", click=1)):
        assert live.post(body).applied
    assert live.post(early).new == 0
    assert online.user("new")["recent_click"] == [1, 1, 0]


@on_either_log
def test_posts_at_once_beside_a_materialization_count_once_each(project, live, online, redis_url):
    bodies = [shown(n, f"user {n % 2}", ["a", "b"]) for n in range(40)]
    bodies += [outcome(n, f"user {n % 2}", "a", click=1) for n in range(40)]
    with ThreadPoolExecutor(4) as clients:
        rebuilding = clients.submit(serve, project, redis_url)
        assert sum(receipt.new for receipt in clients.map(live.post, bodies * 2)) == 120
        rebuilding.result()
    assert live.catch_up(items_now=True)
    totals = itemgetter("user_impressions", "user_click_rate")
    assert [totals(online.user(f"user {n}")) for n in range(2)] == [(40, 0.5)] * 2
    assert items(online)["a"]["item_impressions"] == 41


def test_rows_of_a_file_count_as_they_would_in_the_logs(logs, plain, redis_url):
    """In Redis and in memory alike. In Redis, the logs have some of them already."""
    rows = [row | {"known_at": row["shown_at"]} for row in logs.random_slates(3)]
    catalogue = logs.slate("all", "x", -9, dict.fromkeys(row["item_id"] for row in rows))
    users = sorted({row["user_id"] for row in rows})
    counters, histories = state(SnapshotFeatures(logs.project(rows + catalogue)), users)
    project = logs.project(catalogue + [row for row in rows if row["slate_id"] < "s2"])
    table = logs.table(rows).append_column("_shows", [[True] * len(rows)])
    reports = list(reports_of(table, Snapshot(project.root).schema))
    memory, online = SnapshotFeatures(logs.project(catalogue)), serve(project, redis_url)
    with LiveFeedback(project, redis_url) as live:
        for some in (reports[::2], reports[1::2]):
            memory.add(some)
            live.store(some)
            assert live.catch_up(items_now=True)
    for own_counters, own_histories in (state(source, users) for source in (memory, online)):
        assert own_counters == pytest.approx(counters, rel=1e-5)
        assert plain(own_histories) == plain(histories)


def test_a_materialization_never_sets_a_user_back(project, live, online, redis_url, monkeypatch):
    live.post(outcome("old", "u", "a", click=1))
    put, seen = ViewRows.put, []

    def watched(*arguments):
        put(*arguments)
        seen.append(online.user("u")["user_click_rate"])

    monkeypatch.setattr(ViewRows, "put", watched)
    serve(project, redis_url)
    assert seen == [0.5]


def test_counters_follow_at_the_next_snapshot_time_and_fade(clock, live, online):
    items(online)
    live.post(shown("s", "u", ["a"]))
    live.catch_up()
    assert items(online) == {}
    clock.now += 3600
    live.post(shown("t", "u", ["a"]))
    clock.now += 300
    live.catch_up()
    counted = itemgetter("item_impressions", "counters__shown_1h")
    changed = {key: counted(row) for key, row in items(online).items()}
    assert changed == {"a": (3, 1.5), "~group:tags=a!": (3, 1.5)}


def test_posts_that_wait_together_share_one_commit(live, monkeypatch):
    session, commits = SQLite.session, []

    def counted(self, writes=False):
        commits.append(writes)
        return session(self, writes=writes)

    monkeypatch.setattr(SQLite, "session", counted)
    receipts = live.post_together([shown(n, f"user {n}", ["a"]) for n in range(64)])
    assert receipts == [Acknowledgement(received=1, new=1, applied=True)] * 64
    assert sum(commits) == 1


def test_a_post_costs_the_same_and_takes_the_same_room_whatever_the_users_past(
    project, live, online, redis_url, monkeypatch
):
    """The cost is counted in steps of SQLite's machine."""
    steps = []

    def counted(self, connect=SQLite.connect):
        connection = connect(self)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def cost(slate):
        with monkeypatch.context() as patch, LiveFeedback(project, redis_url) as own:
            patch.setattr(SQLite, "connect", counted)
            steps.clear()
            own.post(shown(slate, "u", ["a", "b"]))
            own.post(outcome(slate, "u", "a", click=1))
        return len(steps)

    def slate(number):
        shown = [Row(f"item-{(number * 10 + n) * 7919 % 100_000}", n) for n in range(10)]
        shown[0].outcomes = {"click": 1, "watch": number / 7}
        return Report(str(number), "u", shown)

    cost("first")
    light = cost("light")
    live.store(map(slate, range(2000)))
    assert live.catch_up()
    assert 0 < cost("heavy") <= 1.1 * light
    assert online.user("u")["user_impressions"] == 20_008
    client = redis.from_url(redis_url)
    [key] = client.keys("*user_id*")
    assert client.memory_usage(key, samples=0) < 8000


@on_either_log
def test_a_long_backlog_is_left_to_the_background_and_read_in_pages(
    project, live, online, logs, monkeypatch
):
    monkeypatch.setattr(feedback_log, "PAGE_BYTES", 1000)
    monkeypatch.setattr(item_updates, "MOST_TALLIED", 1)
    live.store(Report(str(n), "u", [Row("a", 0)]) for n in range(50))
    assert live.post(outcome("0", "u", "a", click=1)) == Acknowledgement(
        received=1, new=1, applied=False
    )
    assert live.post(shown("t", "other", ["b"])).applied
    assert live.condition()["backlog"] == 52
    assert live.catch_up(items_now=True)
    assert (online.user("u")["user_impressions"], items(online)["a"]["item_impressions"]) == (
        52,
        51,
    )
    log = FeedbackLog(project)
    assert max(sum(len(body) for _, body in page) for page in log.pages(log.last_number())) <= 1000
    assert ingested(logs, project, "item_id").count("a") == 51


def test_an_event_whose_slate_is_not_logged_enters_its_users_history_and_nothing_else(
    project, live, online, logs, redis_url
):
    live.post(outcome("never shown", "u", "undefined", click=1))
    live.catch_up(items_now=True)

    def check(source):
        assert source.user("u")["recent_items"] == ["a", "b", "undefined"]
        assert "undefined" not in items(source)

    check(online)
    assert ingested(logs, project, "item_id") == ["a", "b"]
    check(serve(project, redis_url))


def test_posts_add_only_so_many_items_to_the_catalogue(live, online, monkeypatch):
    monkeypatch.setattr(item_updates, "MOST_NEW_ITEMS", 3)
    for slate, listed in enumerate((["c", "d"], ["e", "f", "g", "a", "c"])):
        live.post(shown(slate, "u", listed))
        live.catch_up(items_now=True)
    found = {key: row["item_impressions"] for key, row in items(online).items() if len(key) == 1}
    assert found == {"a": 2, "b": 1, "c": 2, "d": 1, "e": 1}


def test_a_click_is_the_newest_item_even_after_a_file_whose_times_lie_ahead(clock, live, online):
    ahead = round((clock.now + 20 * 3600) * 1e6)
    live.store([Report("file", "u", [Row(item, 0) for item in "xyz"], ahead, posted=False)])
    live.catch_up()
    for body in (shown("s", "u", ["c"]), outcome("s", "u", "c", click=1)):
        assert live.post(body).applied
    user = online.user("u")
    assert (user["recent_items"], user["recent_click"][-1]) == (["y", "z", "c"], 1)


@pytest.mark.parametrize("restore", [shutil.copyfile, shutil.move])
def test_posts_are_applied_after_a_backup_is_restored(project, live, online, tmp_path, restore):
    live.post(shown("backed up", "u", ["c"]))
    backup = shutil.copy(project.feedback / "log.sqlite", tmp_path)
    for number in range(3):
        live.post(shown(number, "u", ["d"]))
    restore(backup, project.feedback / "log.sqlite")
    assert live.post(shown("after", "u", ["e"])).applied
    assert online.user("u")["recent_items"][-1] == "e"
    assert logged_slates(project) == ["backed up", "after"]


def test_a_post_after_many_repeats_is_applied(clock, live, online):
    repeats = [shown(n, "u", ["c"]) for n in range(5)]
    live.post_together(repeats)
    live.post_together([shown("new", "u", ["d"]), *repeats])
    live.post(shown("last", "u", ["e"]))
    assert online.user("u")["recent_items"] == ["c", "d", "e"]


def test_what_was_stored_without_redis_is_applied_later(project, live, online, free_port):
    with LiveFeedback(project, f"redis://127.0.0.1:{free_port()}") as cut_off:
        assert cut_off.post(shown("s", "u", ["c"])) == Acknowledgement(
            received=1, new=1, applied=False
        )
        assert not cut_off.catch_up()
    assert online.user("u")["user_impressions"] == 2
    live.catch_up()
    assert online.user("u")["user_impressions"] == 3


def test_a_redis_that_comes_back_empty_is_refilled_unaided(live, online, redis_url):
    live.post(shown("s", "u", ["c"]))
    redis.from_url(redis_url).flushall()
    assert not live.post(shown("t", "u", ["d"])).applied
    live.start()
    wait_until(lambda: online.status().materialized_at)
    assert online.user("u")["recent_items"] == ["b", "c", "d"]


def test_a_killed_process_loses_nothing_that_it_acknowledged(project, live, online):
    forked = multiprocessing.get_context("fork")
    acknowledged = forked.RawValue("i", 0)

    def post():
        own = LiveFeedback(project, None)
        while own.post(shown(acknowledged.value, "k", ["a", "b"])):
            acknowledged.value += 1

    (client := forked.Process(target=post, daemon=True)).start()
    wait_until(lambda: acknowledged.value > 20)
    client.kill()
    client.join()
    live.catch_up()
    assert online.user("k")["user_impressions"] - 2 * acknowledged.value in (0, 2)


def test_a_full_disk_refuses_feedback_whole_and_reads_go_on(project, live, online):
    live.post(shown("s", "u", ["c"]))
    body, limits = shown("big", "u", range(500)), resource.getrlimit(resource.RLIMIT_FSIZE)
    size = (project.feedback / "log.sqlite").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(FeedbackUnavailableError, match="see that its disk has room"):
            live.post(body)
        assert online.user("u")["user_impressions"] == 3
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert live.post(body).new == 500


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'{"slate": []}', "unknown field `slate`"),
        (shown("s", 1.7, ["a"]), r"slates\[0\].user_id"),
        (shown("s", "", ["a"]), r"slates\[0\].user_id"),
        (shown("s", "u", range(2001)), "length <= 2000"),
        (shown("s", "u", ["a"], datetime(2999, 1, 1)), r"slates\[0\].time` lies in the future"),
        (shown("s", "u", ["a"], context={"os": "x"}), "context.os"),
        (outcome("s", "u", "a", clicks=1), r"events\[0\].outcomes.clicks` is not a task"),
        (outcome("s", "u", "a", click=2), "is binary"),
        (outcome("s", "u", "a", click=1, watch=1e39), r"<= 1e\+30.*outcomes"),
        (outcome("s", 10**1001, "a", click=1), "1,000 digits"),
        (shown("s", "u", ["a"], context={"device": "x" * 200_001}), "context.device"),
        (shown("s", "u", range(2000), context={"device": "x" * 100_000}), "16,000,000 characters"),
    ],
    ids=range(13),
)
def test_bad_feedback_is_refused_with_its_cause(unchanged, body, cause):
    with LiveFeedback(unchanged, None) as live, pytest.raises(RequestError, match=cause):
        live.post(body)
    assert FeedbackLog(unchanged).last_number() == 0


def test_a_slate_id_that_another_user_has_gets_suffixes_until_it_is_its_own(project, live, logs):
    live.post(shown("old", "thief", ["a"]))
    live.post(shown("old/thief", "other", ["a"]))
    assert set(ingested(logs, project, "slate_id", "user_id")) == {
        ("old", "u"),
        ("old/thief", "other"),
        ("old/thief/thief", "thief"),
    }


def test_a_log_of_a_later_format_is_left_alone(project, live):
    live.post(shown("s", "u", ["c"]))
    with closing(sqlite3.connect(project.feedback / "log.sqlite")) as log:
        log.execute("PRAGMA user_version = 3")
    with pytest.raises(SlaterankError, match="has format 3"):
        live.post(shown("t", "u", ["c"]))


def test_the_log_and_its_journal_are_their_owners_alone(project, live):
    live.post(shown("s", "u", ["c"]))
    assert [stat.S_IMODE(file.stat().st_mode) for file in project.feedback.glob("log*")] == [
        0o600
    ] * 2


def test_an_absurd_outcome_that_an_earlier_release_stored_is_set_aside(live, online):
    live.store([Report("huge", "u", [Row("c", 0, {"click": 1, "watch": 1e39})])])
    assert live.post(outcome("next", "u", "a", click=1, watch=5)).applied
    assert live.catch_up(items_now=True)
    assert online.user("u")["user_watch_rate"] == 5
    assert live.condition()["set_aside"] == 1


def test_its_condition_tells_of_a_log_that_cannot_be_written(project, live):
    live.post(shown("s", "u", ["c"]))
    assert (live.condition()["failing"], live.condition()["backlog"]) == (False, 0)
    log = project.feedback / "log.sqlite"
    whole = log.read_bytes()
    log.write_bytes(b"not a database" * 100)
    with pytest.raises(FeedbackUnavailableError):
        live.post(shown("t", "u", ["c"]))
    assert live.condition()["failing"]
    log.write_bytes(whole)
    live.post(shown("t", "u", ["c"]))
    assert not live.condition()["failing"]
