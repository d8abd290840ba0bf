"""Materialization: the latest features of a snapshot, and the feedback since, into Redis."""

import time
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from slaterank import columns
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import views
from slaterank.store.feedback.items import catch_up_items
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.profiles import catch_up_profiles
from slaterank.store.feedback.users import (
    apply_to_users,
    catch_up_users,
    end_of,
    pages_of,
    update_of,
    with_news,
)
from slaterank.store.publication import Publication, filling, note_published, publish
from slaterank.store.redis.connection import REDIS_ERRORS, URL_VARIABLE, describe
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import DISPLACED_SECONDS, Cursor, marks
from slaterank.store.snapshot import Snapshot


def materialize(project: Project, snapshot: Snapshot, redis_url: str) -> None:
    """Write the online views. Reads and feedback go on meanwhile, and no user is set back."""
    try:
        redis, log = Keyspace(redis_url), FeedbackLog(project)
        redis.refuse_eviction()
        redis.claim(project.root.resolve().name)
        with filling(project), redis.lease():
            fill(project, Publication(publish(project, snapshot), redis, log))
            note_published(project, snapshot)
    except REDIS_ERRORS as error:
        raise SlaterankError(
            f"Redis at {describe(redis_url)} did not take the features ({str(error).rstrip('.')}): "
            f"check that it is running and that {URL_VARIABLE} is right."
        ) from None


def fill(project: Project, publication: Publication) -> None:
    """Write all of a publication, with `filling` and the lease held."""
    snapshot, redis, floor = publication.snapshot, publication.redis, publication.floor
    redis.claim(project.root.resolve().name)
    redis.begin_filling()
    redis.note_erasures(publication.log.erasures())
    tag, began = publication.rows[views.USER_HISTORY].tag.hex(), time.time()
    publication.record(current=snapshot.name, tag=tag, loaded="", finished="", new_items=0)
    publication.record(items_through=floor, users_through=floor, set_aside=0)

    def write(names: tuple[str, ...], what: str) -> None:
        files = [(view, part) for view in names for part in snapshot.parts(view)]
        if snapshot.schema.features.engine == "spark":
            from slaterank.store import spark

            elsewhere = partial(_write_elsewhere, project, snapshot.root, redis.url)
            spark.for_each(project, files, elsewhere)
        else:
            for view, part in track(files, f"materializing {what}"):
                write_part(publication, view, part)

    write(views.ITEM_VIEWS, "items")
    catch_up_items(publication, floor, period_start(snapshot, began))
    write(views.USER_VIEWS, "users")
    catch_up_profiles(publication, anew=True)
    publication.record(loaded=snapshot.name)
    if not catch_up_users(publication, floor):
        return
    before = redis.client.hget(redis.state, "marks")
    held = b"".join(marks(snapshot.schema).values())
    if before not in (None, held):
        redis.client.set(redis.displaced, before, DISPLACED_SECONDS)
    redis.client.hset(redis.state, "marks", held)
    redis.seal()
    redis.client.hset(redis.state, "materialized_at", time.time())
    publication.record(finished=snapshot.name, period_at=began)


def period_start(snapshot: Snapshot, now: float) -> int:
    """The last number that arrived before the present snapshot period."""
    length = snapshot.rules.period_us
    return round(now * 1e6) // length * length - 1


def write_part(
    publication: Publication, view: str, part: Path, since: datetime | None = None
) -> None:
    """Users who were forgotten since the snapshot are left out."""
    cursor = Cursor(publication.snapshot.name, publication.floor)
    for rows in publication.snapshot.latest(view, part, since):
        if (
            view in views.USER_VIEWS
            and (erased := publication.log.erasures(cursor.through)).numbers
        ):
            rows = rows.filter([not erased.of(user) for user in rows[columns.USER].to_pylist()])
        if len(rows) and view == views.USER_HISTORY:
            _write_histories(publication, rows)
        elif len(rows):
            publication.rows[view].write(publication.redis, rows, cursor)


def _write_histories(publication: Publication, totals: pa.Table) -> None:
    """With the feedback since the snapshot, and again with what was posted while writing."""
    snapshot, log, floor = publication.snapshot, publication.log, publication.floor
    users, through = totals[columns.USER].to_pylist(), max(floor, log.last_number())
    histories = dict(zip(users, snapshot.histories(totals), strict=True))
    for news in pages_of(publication, dict.fromkeys(users, floor), through):
        histories |= with_news(publication, histories, news)
    cursor, now = Cursor(snapshot.name, through), time.time() * 1e6
    updates = [
        update_of(publication, user, history, cursor)
        for user, history in histories.items()
        if (end_of(publication, user, history) or now) >= now
    ]
    publication.rows[views.USER_HISTORY].put(publication.redis, updates)
    posted, reached = log.users(through, log.last_number())
    apply_to_users(publication, {u: n for u, n in posted.items() if u in histories}, reached)


def _write_elsewhere(
    project: Project, snapshot: Path, redis_url: str, file: tuple[str, Path]
) -> None:
    write_part(Publication(Snapshot(snapshot), Keyspace(redis_url), FeedbackLog(project)), *file)
