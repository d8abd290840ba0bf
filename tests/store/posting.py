"""Posts, and what they leave in Redis and in the log."""

import json
import time

import pytest

from slaterank.config import load_params
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.materialize import materialize
from slaterank.store.redis.online import OnlineFeatures
from slaterank.store.snapshot import Snapshot


def shown(slate, user, items, time=None, **more):
    listed = [{"item_id": item} for item in items]
    slate = {"slate_id": slate, "user_id": user, "items": listed, "time": time and time.isoformat()}
    return json.dumps({"slates": [slate | more]}).encode()


def outcome(slate, user, item, time=None, **outcomes):
    event = {"slate_id": slate, "user_id": user, "item_id": item, "outcomes": outcomes}
    return json.dumps({"events": [event | {"time": time and time.isoformat()}]}).encode()


def serve(project, url):
    materialize(project, Snapshot(project.root), url)
    return OnlineFeatures(load_params(project.params_file), url, 1)


def items(source):
    """The items and groups that have changed since the last call."""
    return {row["item_id"]: row for batch in source.changed_items() for row in batch.to_pylist()}


def logged_slates(project):
    log = FeedbackLog(project)
    pages = log.pages(log.last_number())
    return [json.loads(body)["slate_id"] for page in pages for _, body in sorted(page)]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it did not happen")
