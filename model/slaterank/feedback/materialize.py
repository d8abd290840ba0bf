"""Materialization: the latest features of a snapshot, and the feedback since, into Redis."""

import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from slaterank.database import connect
from slaterank.errors import SlaterankError
from slaterank.features import views
from slaterank.features.connection import REDIS_ERRORS, URL_VARIABLE, describe
from slaterank.features.online import stored_types
from slaterank.features.redis_store import Keyspace
from slaterank.features.snapshot import BATCH_ROWS, Snapshot
from slaterank.feedback.publication import Publication, lock, publish, published
from slaterank.progress import track
from slaterank.project import Project


def materialize(project: Project, snapshot: Snapshot, redis_url: str) -> None:
    """Write the online views. Reads and feedback go on meanwhile, and no user is set back."""
    try:
        with lock(project, "rebuild"):
            rebuild(project, snapshot, Keyspace(redis_url))
    except REDIS_ERRORS as error:
        raise SlaterankError(
            f"Redis at {describe(redis_url)} did not take the features ({str(error).rstrip('.')}): "
            f"check that it is running and that {URL_VARIABLE} is right."
        ) from None


def rebuild(project: Project, snapshot: Snapshot, redis: Keyspace) -> None:
    """Materialize, with the `rebuild` lock held."""
    _claim(redis, project.root.resolve().name)
    with lock(project, "users"):
        if previous := published(project):
            Publication(project, previous, redis).forget()
        publication = Publication(project, publish(project, snapshot), redis)
        stored = publication.log.last_number()
        publication.record(started=1, applied=stored)

    now, schema = datetime.now(UTC), publication.snapshot.queries.of
    files = [(v, part) for v in views.ONLINE_VIEWS for part in publication.snapshot.parts(v)]
    write = partial(_write_part, project, publication.snapshot, redis.url, now)
    if schema.features.engine == "spark":
        from slaterank.features import spark

        spark.for_each(project, files, write)
    else:
        for file in track(files, "materializing"):
            write(file)

    with connect(project.state) as db:
        users = sorted(publication.log.users(0, stored))
        for start in range(0, len(users), BATCH_ROWS):
            with lock(project, "users"):
                publication.write_users(db, users[start : start + BATCH_ROWS])
        publication.write_items(db, now)
    redis.client.hset(redis.types, mapping=stored_types(schema))
    redis.client.hset(redis.state, "materialized_at", time.time())
    publication.record(finished=1)


def _write_part(
    project: Project, snapshot: Snapshot, redis_url: str, now: datetime, file: tuple[str, Path]
) -> None:
    view, part = file
    Publication(project, snapshot, Keyspace(redis_url)).write_logged(part, view, now, since=None)


def _claim(redis: Keyspace, name: str) -> None:
    """Projects are told apart by their folders' names, which replicas have in common."""
    redis.client.hsetnx(redis.state, "owner", name)
    if (owner := redis.client.hget(redis.state, "owner")) not in (None, name.encode()):
        raise SlaterankError(
            f"Redis at {describe(redis.url)} holds the features of the project {owner.decode()!r}: "
            f"keep this one's apart by ending {URL_VARIABLE} with `?project=NAME`."
        )
