"""A live update of the counters of items and of their groups, from the reports since the last."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import add
from typing import Any

from slaterank import columns
from slaterank.features.counters import added, counted_groupings, group_key
from slaterank.features.history import Change
from slaterank.store import views
from slaterank.store.feedback.changes import Changes
from slaterank.store.publication import Publication
from slaterank.store.redis.rows import Cursor, Update
from slaterank.store.snapshot import Snapshot

MOST_NEW_ITEMS = 50_000  # that only feedback has shown, until the next `dvc repro` and deploy


def apply_to_items(publication: Publication, after: int, through: int) -> None:
    """Each row holds the last number that is in it, so a step may be repeated."""
    snapshot, redis, rows = (
        publication.snapshot,
        publication.redis,
        publication.rows[views.ITEM_HISTORY],
    )
    changes, by_item = Changes(snapshot), defaultdict(list)
    news = publication.log.all_news(after, through, publication.floor)
    for found in changes(news, lambda _, number: number > after):
        if found.change.new.listed:
            by_item[found.change.new.item].append(found)
    profiles = publication.rows[views.ITEM_PROFILE].fetch(redis, list(by_item))
    unlisted = {item for item, (_, profile) in zip(by_item, profiles, strict=True) if not profile}
    for (_, own), (_, profile) in zip(list(by_item.items()), profiles, strict=True):
        for key in group_keys(snapshot, profile or {}):
            by_item[key] += own
    room = MOST_NEW_ITEMS - int(publication.progress().get("new_items", 0))
    waiting, new = list(by_item), 0
    while waiting:
        held, updates = rows.fetch(redis, waiting), []
        for key, (cursor, row) in zip(waiting, held, strict=True):
            start = cursor.through if cursor and cursor.snapshot == snapshot.name else None
            if start is None and key in unlisted and (new := new + 1) > room:
                continue
            if gains := gains_of(
                snapshot, (f.change for f in by_item[key] if f.number > (start or 0))
            ):
                counters = added({} if start is None else row or {}, snapshot.rules.tasks, gains)
                stamp = round(counters[columns.COUNTED_AT] * 1e6)
                updates.append(Update(key, counters, stamp, Cursor(snapshot.name, through)))
        waiting = rows.swap(
            redis, updates, {key: c for key, (c, _) in zip(waiting, held, strict=True)}
        )
    redis.client.hincrby(redis.progress, "new_items", min(new, room))
    redis.client.hincrby(redis.progress, "set_aside", changes.set_aside)


def group_keys(snapshot: Snapshot, profile: Mapping[str, Any]) -> Iterator[str]:
    features = counted_groupings(snapshot.schema)
    return filter(None, (group_key(f.column, profile.get(f.column)) for f in features))


def gains_of(snapshot: Snapshot, changes: Iterable[Change]) -> dict[float, list[float]]:
    """As `counters.added` takes them. An impression counts once a slate has shown it."""
    rules = snapshot.rules
    found: dict[float, list[float]] = {}
    length = 60_000_000 * rules.limits.snapshot_minutes
    for known, old, new in changes:
        before = old if old and old.listed else None
        gain = [more - less for more, less in zip(rules.sums(new), rules.sums(before), strict=True)]
        gain.append(0 if before else new.weight)
        end = (known // length + 1) * length / 1e6
        found[end] = list(map(add, found[end], gain)) if end in found else gain
    return found
