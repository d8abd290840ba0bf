"""A live update of users: an append to each one's stored history, by compare-and-set.

A row holds the number of the last report that is in it, so neither a repeat nor another replica
can lose or double one.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from slaterank import columns
from slaterank.features.history import Change, History
from slaterank.store import views
from slaterank.store.feedback.changes import Changes
from slaterank.store.feedback.log import Numbered
from slaterank.store.publication import Publication
from slaterank.store.redis.rows import Cursor, Update

TRIES = 20


def apply_to_users(
    publication: Publication, users: Collection[str], through: int, limit: int | None = None
) -> bool:
    """Bring some users up to a number. False if that has to wait: for a refill, or as they have
    over `limit` reports to catch up on."""
    rules, rows = publication.snapshot.rules, publication.rows[views.USER_HISTORY]
    waiting, done = [user for user in users if not user.startswith(columns.ONE_VISIT)], True
    for _ in range(TRIES):
        progress, held = publication.progress(), rows.fetch(publication.redis, waiting)
        current = progress.get("current")
        if progress.get("tag") != rows.tag.hex():
            return False
        starts: dict[str, tuple[Cursor, History]] = {}
        for user, (cursor, row) in zip(waiting, held, strict=True):
            if cursor and cursor.through >= through and cursor.snapshot == current:
                continue
            if cursor and row and (cursor.snapshot == current or progress.get("loaded") != current):
                starts[user] = cursor, rules.of_row(row)
            elif progress.get("loaded") == current:
                starts[user] = Cursor(str(current), publication.floor), rules.empty()
            else:
                done = False
        after = {user: cursor.through for user, (cursor, _) in starts.items()}
        if (news := publication.log.news(after, through, publication.floor, limit)) is None:
            return False
        changed = with_news(publication, {user: h for user, (_, h) in starts.items()}, news, after)
        expected = {user: cursor for user, (cursor, _) in zip(waiting, held, strict=True)}
        updates = [
            update_of(publication, user, history, starts[user][0]._replace(through=through))
            for user, history in changed.items()
        ]
        if not (waiting := rows.swap(publication.redis, updates, expected)):
            return done
    return False


def with_news(
    publication: Publication,
    histories: Mapping[str, History],
    news: list[Numbered],
    after: Mapping[str, int],
) -> dict[str, History]:
    """Those of the histories that the news change."""
    found: dict[str, list[Change]] = defaultdict(list)
    for user, _, change in Changes(publication.snapshot)(news, lambda u, number: number > after[u]):
        found[user].append(change)
    changed = publication.snapshot.rules.changed
    return {
        user: changed(histories[user], changes, visitor=user.startswith(columns.VISITOR))
        for user, changes in found.items()
    }


def update_of(publication: Publication, user: str, history: History, cursor: Cursor) -> Update:
    """A visitor's row expires with their visit."""
    rules, latest = publication.snapshot.rules, int(history.entries["since"].max(initial=0))
    expires = latest + rules.visit_us if user.startswith(columns.VISITOR) else None
    return Update(user, rules.features(history), latest + 1, cursor, expires)
