"""A live update of users: an append to each one's stored history, by compare-and-set.

A row holds the number of the last report that is in it, so neither a repeat nor another replica
can lose or double one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from slaterank import columns
from slaterank.features.appending import Change, appended
from slaterank.features.history import History
from slaterank.store import views
from slaterank.store.feedback.changes import Changes
from slaterank.store.feedback.reports import News
from slaterank.store.publication import Publication
from slaterank.store.redis.rows import Cursor, Update

TRIES = 20


def catch_up_users(publication: Publication, after: int) -> bool:
    """Apply all reports after a number. False if that has to wait for a refill."""
    last = publication.log.last_number()
    while after < last:
        users, after = publication.log.users(after, last)
        if not apply_to_users(publication, users, after):
            return False
        publication.record(users_through=after)
    return True


def apply_to_users(
    publication: Publication, users: Mapping[str, int], through: int, *, one_page: bool = False
) -> bool:
    """Bring those users up to `through` who are not yet at their own number.

    False if that has to wait: for a refill, or as they have more than `one_page` to catch up on.
    """
    redis, rows = publication.redis, publication.rows[views.USER_HISTORY]
    rules = publication.snapshot.rules
    waiting, done = [user for user in users if not user.startswith(columns.ONE_VISIT)], True
    for _ in range(TRIES):
        progress = publication.progress()
        if progress.get("tag") != rows.tag.hex():
            return False
        current, is_loaded = progress["current"], progress["loaded"] == progress["current"]
        held, histories, starts = rows.fetch(redis, waiting, [columns.EVENTS]), {}, {}
        for user, (cursor, row) in held.items():
            if cursor and row and (cursor.snapshot == current or not is_loaded):
                if cursor.through < users[user]:
                    starts[user], histories[user] = cursor, rules.of_row(row)
            elif is_loaded:
                starts[user], histories[user] = Cursor(current, publication.floor), rules.empty()
            else:
                done = False
        changed: dict[str, History] = {}
        for news in pages_of(publication, {u: c.through for u, c in starts.items()}, through):
            if one_page and news.through < through:
                return False
            changed |= with_news(publication, histories | changed, news)
        updates = [
            update_of(publication, user, history, Cursor(starts[user].snapshot, through))
            for user, history in changed.items()
        ]
        if not (waiting := rows.swap(redis, updates, held)):
            return done
    return False


def pages_of(publication: Publication, after: Mapping[str, int], through: int) -> Iterator[News]:
    """The reports of some users, each after their own number."""
    while after := {user: number for user, number in after.items() if number < through}:
        yield (news := publication.log.news(after, through, publication.floor))
        after = {user: max(number, news.through) for user, number in after.items()}


def with_news(
    publication: Publication, histories: Mapping[str, History], news: News
) -> dict[str, History]:
    """The histories that the news change. A user who is not among `histories` had none."""
    rules = publication.snapshot.rules
    by_user: dict[str, list[Change]] = defaultdict(list)
    for change in Changes(publication.snapshot)(news):
        by_user[change.user].append(change)
    return {
        user: appended(histories.get(user) or rules.empty(), changes, rules)
        for user, changes in by_user.items()
    }


def update_of(publication: Publication, user: str, history: History, cursor: Cursor) -> Update:
    row, expires = publication.snapshot.rules.features(history), end_of(publication, user, history)
    return Update(user, row, history.latest + 1, cursor, expires)


def end_of(publication: Publication, user: str, history: History) -> int | None:
    """A visitor's row expires with their visit."""
    is_visitor = user.startswith(columns.VISITOR)
    return history.latest + publication.snapshot.rules.visit_us if is_visitor else None
