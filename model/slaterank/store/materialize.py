"""Materialization: the latest features of a snapshot, and the feedback since, into Redis."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from slaterank import columns
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import views
from slaterank.store.feedback.items import apply_to_items
from slaterank.store.feedback.log import FeedbackLog, keyed_hash
from slaterank.store.feedback.users import apply_to_users, update_of, with_news
from slaterank.store.publication import Publication, filling, publish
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
        with filling(project):
            fill(project, Publication(publish(project, snapshot), redis, log))
    except REDIS_ERRORS as error:
        raise SlaterankError(
            f"Redis at {describe(redis_url)} did not take the features ({str(error).rstrip('.')}): "
            f"check that it is running and that {URL_VARIABLE} is right."
        ) from None


def fill(project: Project, publication: Publication) -> None:
    """Write all of a publication, with `filling` held."""
    snapshot, redis, floor = publication.snapshot, publication.redis, publication.floor
    redis.claim(project.root.resolve().name)
    redis.begin_filling()
    tag, began = publication.rows[views.USER_HISTORY].tag.hex(), time.time()
    publication.record(
        current=snapshot.name, tag=tag, loaded="", finished="", new_items=0, set_aside=0
    )

    def write(names: tuple[str, ...]) -> None:
        files = [(view, part) for view in names for part in snapshot.parts(view)]
        if snapshot.schema.features.engine == "spark":
            from slaterank.store import spark

            spark.for_each(
                project, files, partial(_write_elsewhere, project, snapshot.root, redis.url)
            )
        else:
            for view, part in track(files, "materializing"):
                write_part(publication, view, part)

    write(views.ITEM_VIEWS)
    catch_up_items(publication, floor, period_start(snapshot, began))
    write(views.USER_VIEWS)
    publication.record(loaded=snapshot.name)
    if not catch_up_users(publication, floor):
        return
    before, held = (
        redis.client.hget(redis.state, "marks"),
        b"".join(marks(snapshot.schema).values()),
    )
    if before not in (None, held):
        redis.client.set(redis.displaced, before, DISPLACED_SECONDS)
    redis.client.hset(redis.state, "marks", held)
    redis.seal()
    redis.client.hset(redis.state, "materialized_at", time.time())
    publication.record(finished=snapshot.name, profiles_at=began)


def catch_up_users(publication: Publication, after: int) -> bool:
    def step(users: list[str], after: int, through: int) -> bool:
        return apply_to_users(publication, users, through)

    return _in_steps(publication, "users_through", after, publication.log.last_number(), step)


def catch_up_items(publication: Publication, after: int, until: int) -> None:
    def step(users: list[str], after: int, through: int) -> bool:
        apply_to_items(publication, after, through)
        return True

    _in_steps(publication, "items_through", after, min(until, publication.log.last_number()), step)


def period_start(snapshot: Snapshot, now: float) -> int:
    """The last number that arrived before the present snapshot period."""
    length = 60_000_000 * snapshot.rules.limits.snapshot_minutes
    return round(now * 1e6) // length * length - 1


def write_part(
    publication: Publication, view: str, part: Path, since: datetime | None = None
) -> None:
    snapshot, redis, floor = publication.snapshot, publication.redis, publication.floor
    for rows in snapshot.latest(view, part, since):
        if view in views.USER_VIEWS and not len(rows := _still_wanted(publication, rows)):
            continue
        if view != views.USER_HISTORY:
            publication.rows[view].write(redis, rows, Cursor(snapshot.name, floor))
            continue
        users, through = rows[columns.USER].to_pylist(), max(floor, publication.log.last_number())
        histories, after = (
            dict(zip(users, snapshot.histories(rows), strict=True)),
            dict.fromkeys(users, floor),
        )
        news = publication.log.news(after, through, floor) if through > floor else []
        histories |= with_news(publication, histories, news or [], after)
        cursor = Cursor(snapshot.name, through)
        publication.rows[view].put(
            redis, [update_of(publication, *each, cursor) for each in histories.items()]
        )


def _still_wanted(publication: Publication, rows: pa.Table) -> pa.Table:
    """Without users who were forgotten since the snapshot, and visits that have ended."""
    secret, erased = publication.log.erasures(publication.floor)
    ended = time.time() * 1e6 - publication.snapshot.rules.visit_us
    users, stamps = rows[columns.USER].to_pylist(), rows[columns.STAMP].cast(pa.int64()).to_pylist()
    return rows.filter(
        [
            not (erased and keyed_hash(secret, user) in erased)
            and not (user.startswith(columns.VISITOR) and stamp < ended)
            for user, stamp in zip(users, stamps, strict=True)
        ]
    )


def _in_steps(
    publication: Publication,
    name: str,
    after: int,
    last: int,
    step: Callable[[list[str], int, int], bool],
) -> bool:
    while after < last:
        users, through = publication.log.step(after, last)
        if users and not step(users, after, through):
            return False
        publication.record(**{name: (after := through)})
    publication.redis.client.hset(publication.redis.progress, name, after)
    return True


def _write_elsewhere(
    project: Project, snapshot: Path, redis_url: str, file: tuple[str, Path]
) -> None:
    write_part(Publication(Snapshot(snapshot), Keyspace(redis_url), FeedbackLog(project)), *file)
