"""Materialization: the latest features of a snapshot, and the feedback since, into Redis."""

import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from slaterank.database import connect
from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.progress import track
from slaterank.store import views
from slaterank.store.feedback.updates import Publication, lock, publish, published
from slaterank.store.redis.connection import REDIS_ERRORS, URL_VARIABLE, describe
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import DISPLACED_SECONDS, marks
from slaterank.store.snapshot import BATCH_ROWS, Snapshot


def materialize(project: Project, snapshot: Snapshot, redis_url: str) -> None:
    """Write the online views. Reads and feedback go on meanwhile, and no user is set back."""
    try:
        redis = Keyspace(redis_url)
        redis.refuse_eviction()
        redis.claim(project.root.resolve().name)
        with lock(project, "rebuild"):
            with lock(project, "users"):
                if previous := published(project):
                    Publication(project, previous, redis).forget()
                publication = Publication(project, publish(project, snapshot), redis)
            fill(publication)
    except REDIS_ERRORS as error:
        raise SlaterankError(
            f"Redis at {describe(redis_url)} did not take the features ({str(error).rstrip('.')}): "
            f"check that it is running and that {URL_VARIABLE} is right."
        ) from None


def fill(publication: Publication) -> None:
    """Write all of a publication, with the `rebuild` lock held."""
    project, snapshot, redis = publication.project, publication.snapshot, publication.redis
    now, schema = datetime.now(UTC), snapshot.queries.of
    redis.claim(project.root.resolve().name)
    redis.begin_filling()
    with lock(project, "users"):
        stored = publication.log.last_number()
        publication.forget()
        publication.record(started=1, applied=stored)

    with connect(project.state) as db:
        fed = publication.write_items(db, now)
        files = [(view, part) for view in views.ONLINE_VIEWS for part in snapshot.parts(view)]
        write = partial(_write_part, project, snapshot, redis.url, now, fed)
        if schema.features.engine == "spark":
            from slaterank.store import spark

            spark.for_each(project, files, write)
        else:
            for file in track(files, "materializing"):
                write(file)
        users = sorted(publication.log.users(0, stored))
        for start in range(0, len(users), BATCH_ROWS):
            with lock(project, "users"):
                publication.write_users(db, users[start : start + BATCH_ROWS])
    before, held = redis.client.hget(redis.state, "marks"), b"".join(marks(schema).values())
    if before not in (None, held):
        redis.client.set(redis.displaced, before, DISPLACED_SECONDS)
    redis.client.hset(redis.state, "marks", held)
    redis.seal()
    redis.client.hset(redis.state, "materialized_at", time.time())
    publication.record(finished=1)


def _write_part(
    project: Project,
    snapshot: Snapshot,
    redis_url: str,
    now: datetime,
    fed: set[str],
    file: tuple[str, Path],
) -> None:
    view, part = file
    Publication(project, snapshot, Keyspace(redis_url)).write_logged(part, view, now, None, fed)
