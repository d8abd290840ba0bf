"""A live update of the counters of items and of their groups, from the reports since the last.

Each row holds the last number that is in it, so an update may be cut short and repeated.
"""

from collections import defaultdict
from collections.abc import Iterable

from slaterank import columns
from slaterank.features.appending import Change
from slaterank.features.counters import Gains, added, counted_groupings, gain_of, group_keys, tally
from slaterank.store import views
from slaterank.store.feedback.changes import Changes
from slaterank.store.publication import Publication
from slaterank.store.redis.rows import Cursor, Held, Update

MOST_NEW_ITEMS = 50_000  # that only feedback has shown, until the next `dvc repro` and deploy
MOST_TALLIED = 50_000  # items and groups, between two writes
BATCH = 2_000


def catch_up_items(publication: Publication, after: int, until: int) -> None:
    """Call it with `Keyspace.lease` held."""
    last = min(until, publication.log.last_number())
    while after < last:
        pending, changes = _Pending(publication), Changes(publication.snapshot)
        while after < last and len(pending.held) < MOST_TALLIED:
            news = publication.log.news(after, last, publication.floor)
            pending.add([change for change in changes(news) if change.new.listed])
            after = news.through
        if not pending.write(after):
            return
        set_aside = int(publication.progress().get("set_aside", 0)) + changes.set_aside
        publication.record(items_through=after, new_items=pending.new_items, set_aside=set_aside)


class _Pending:
    """Gains add up here, so that an item is read and written once however often it was shown."""

    def __init__(self, publication: Publication) -> None:
        self._redis, self._snapshot = publication.redis, publication.snapshot
        self._profiles, self._counters = (publication.rows[view] for view in views.ITEM_VIEWS)
        self._groupings = counted_groupings(self._snapshot.schema)
        self._keys: dict[str, list[str]] = {}  # under which each item counts
        self._gains: dict[str, Gains] = defaultdict(dict)
        self.held: dict[str, Held] = {}
        self.new_items = int(publication.progress().get("new_items", 0))

    def add(self, changes: list[Change]) -> None:
        unseen = [*dict.fromkeys(c.new.item for c in changes if c.new.item not in self._keys)]
        for start in range(0, len(unseen), BATCH):
            self._meet(unseen[start : start + BATCH])
        for change in changes:
            end, gain = gain_of(change, self._snapshot.rules)
            for key in self._keys.get(change.new.item, ()):
                if not (cursor := self._cursor(key)) or change.number > cursor.through:
                    tally(self._gains[key], end, gain)

    def write(self, through: int) -> bool:
        """False if someone else has written one of the rows meanwhile."""
        keys, cursor = list(self._gains), Cursor(self._snapshot.name, through)
        for start in range(0, len(keys), BATCH):
            updates = [self._update(key, cursor) for key in keys[start : start + BATCH]]
            if self._counters.swap(self._redis, updates, self.held):
                return False
        return True

    def _meet(self, items: list[str]) -> None:
        self._fetch(items)
        names = [feature.column for feature in self._groupings] or list(self._profiles.types)[:1]
        for item, (_, profile) in self._profiles.fetch(self._redis, items, names).items():
            is_new = not (profile or self._cursor(item))
            if is_new and self.new_items >= MOST_NEW_ITEMS:
                del self.held[item]
                continue
            self.new_items += is_new
            self._keys[item] = [item, *group_keys(self._groupings, profile or {})]
        self._fetch({key for item in items for key in self._keys.get(item, ())})

    def _fetch(self, keys: Iterable[str]) -> None:
        self.held |= self._counters.fetch(self._redis, [k for k in keys if k not in self.held])

    def _cursor(self, key: str) -> Cursor | None:
        """A row of another snapshot counts as none."""
        cursor = self.held[key].cursor
        return cursor if cursor and cursor.snapshot == self._snapshot.name else None

    def _update(self, key: str, cursor: Cursor) -> Update:
        row = self.held[key].row if self._cursor(key) else None
        counters = added(row or {}, self._snapshot.rules.tasks, self._gains[key])
        return Update(key, counters, round(counters[columns.COUNTED_AT] * 1e6), cursor)
