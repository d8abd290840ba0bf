"""Taking forgotten users out of a snapshot's files, and out of Redis."""

from collections.abc import Collection

from slaterank import columns
from slaterank.database import connect, scan, write_parquet
from slaterank.store import views
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.tables import load_erased
from slaterank.store.logged import write_index
from slaterank.store.redis.feast_store import entity_key
from slaterank.store.redis.keyspace import Keyspace
from slaterank.store.redis.rows import displaced
from slaterank.store.snapshot import Snapshot


def scrub(snapshot: Snapshot, log: FeedbackLog) -> None:
    """Each file is replaced whole. One that has none of these users stays as it is."""
    through = snapshot.description.through
    if not log.erasures(through).numbers:
        return
    files = [part for view in views.USER_VIEWS for part in snapshot.parts(view)]
    files.append(snapshot.project.history)
    with connect() as db:
        load_erased(db, log, list(map(scan, files)))
        db.execute(f"DELETE FROM erased WHERE epoch_us(until) <= {through}")
        for file in files:
            if db.sql(f"FROM {scan(file)} SEMI JOIN erased USING (user_id) LIMIT 1").fetchall():
                kept = f"FROM {scan(file)} ANTI JOIN erased USING (user_id)"
                draft = file.with_name("draft")
                write_parquet(db.sql(f"{kept} ORDER BY file_row_number"), draft)
                draft.replace(file)
        write_index(db, snapshot.project)


def erase_online(redis: Keyspace, users: Collection[str], log: FeedbackLog) -> int:
    """Return how many of them it held."""
    redis.note_erasures(log.erasures())
    held = 0
    for key in (entity_key(redis, columns.USER, user) for user in users):
        keys = key, *(displaced(view, key) for view in views.USER_VIEWS)
        held += sum(map(redis.client.delete, keys)) > 0
    return held
