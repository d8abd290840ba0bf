"""A live update of the attributes of users and items, and of which items are retired."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from slaterank import columns
from slaterank.store import views
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.reports import Report, Subject, changed
from slaterank.store.publication import Publication
from slaterank.store.redis.rows import Cursor, Update

SUBJECTS: dict[str, Subject] = {views.USER_PROFILE: "~user", views.ITEM_PROFILE: "~item"}
LISTED = {views.listed("user"): True, views.listed("item"): True}


def catch_up_profiles(publication: Publication, anew: bool = False) -> None:
    """Call it with `Keyspace.lease` held, once Redis has the snapshot's rows. A change sets whole
    values, so it may be applied again. No snapshot says which items are retired."""
    log, redis, floor = publication.log, publication.redis, publication.floor
    after = floor if anew else int(publication.progress().get("profiles_through", floor))
    through = max(after, log.last_number())
    if retired := retirements(log, 0 if anew else after, through):
        pipeline = redis.client.pipeline(transaction=False)
        for item, is_so in retired.items():
            pipeline.execute_command("SADD" if is_so else "SREM", redis.retired, item)
        pipeline.execute()
        redis.announce(list(retired))
    for view, subject in SUBJECTS.items():
        for page in log.changes(subject, after, through):
            rows, stamps = publication.rows[view], {changed(report): n for n, report in page}
            held, cursor = rows.fetch(redis, list(stamps)), Cursor(publication.snapshot.name, 0)
            updates = [
                Update(key, LISTED | (held[key].row or {}) | own, stamps[key], cursor)
                for key, own in merged(report for _, report in page).items()
            ]
            rows.put(redis, updates)
    redis.client.hset(redis.progress, "profiles_through", through)


def retirements(log: FeedbackLog, after: int, through: int) -> dict[str, bool]:
    reports = (report for page in log.changes("~retired", after, through) for _, report in page)
    return {item: own[columns.RETIRED] for item, own in merged(reports).items()}


def merged(changes: Iterable[Report]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for report in changes:
        found[changed(report)] |= report.attributes
    return found
