import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from tests.store.posting import outcome, serve

from slaterank.errors import SlaterankError
from slaterank.store.feedback.live import LiveFeedback
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.migration import upgrade_log

# As release 0.1 wrote them: a posted slate, a posted event, and the rows of a file with events.
FORMAT_1 = """
{"slate_id":"s","user_id":"u","shown_at":"2024-05-01 10:00:00+00",
 "known_at":"2024-05-01 10:00:00+00","device":"tv","item_id":"a","position":0,"label_click":0.0,
 "label_watch":null}

{"slate_id":"s","user_id":"u","shown_at":"2024-05-01 10:00:00+00",
 "known_at":"2024-05-01 10:00:00+00","device":"tv","item_id":"b","position":1,"label_click":0.0,
 "label_watch":null}

{"slate_id":"s","user_id":"u","shown_at":"2024-05-01 10:01:00+00",
 "known_at":"2024-05-01 10:01:00+00","item_id":"a","position":null,"label_click":1.0,
 "label_watch":7.5,"device":null}

{"slate_id":"f","user_id":"u","item_id":"c","position":null,"shown_at":"2024-05-01 11:00:00+00",
 "known_at":"2024-05-01 12:00:00+00","device":null,"label_click":1.0,"label_watch":null}
"""


def test_a_log_of_format_1_opens_after_setup(logs, redis_url):
    project = logs.shop(logs.slate("old", "other", 0, {"a": None}))
    project.feedback.mkdir(exist_ok=True)
    with closing(sqlite3.connect(file := project.feedback / "log.sqlite")) as log, log:
        log.execute("CREATE TABLE events (number INTEGER PRIMARY KEY, event TEXT)")
        events = [[event] for event in FORMAT_1.strip().split("\n\n")]
        log.executemany("INSERT INTO events (event) VALUES (?)", events)
        log.execute("PRAGMA user_version = 1")
    with pytest.raises(SlaterankError, match="has format 1: run `slaterank setup`"):
        FeedbackLog(project).last_number()
    upgrade_log(project)
    upgraded = file.read_bytes()
    upgrade_log(project)
    assert file.read_bytes() == upgraded

    online = serve(project, redis_url)
    assert LiveFeedback(project, redis_url).post(outcome("s", "u", "b", click=1)).applied
    assert (online.user("u")["user_impressions"], online.user("u")["user_click_rate"]) == (3, 1)
    logs.run(project)
    rows = pq.read_table(project.impressions, filters=[("user_id", "=", "u")])
    assert rows.select(["item_id", "device", "label_click", "label_watch"]).to_pydict() == {
        "item_id": ["a", "b", "c"],
        "device": ["tv", "tv", None],
        "label_click": [1, 1, 1],
        "label_watch": [7.5, None, None],
    }
    history = pq.read_table(project.history, filters=[("item_id", "=", "c")]).to_pylist()
    assert [(row["known_at"].hour, row["label_click"]) for row in history] == [(11, 0), (12, 1)]
