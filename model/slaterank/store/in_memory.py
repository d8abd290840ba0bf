"""Features for a `Ranker` that has no Redis."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import pyarrow as pa

from slaterank import columns
from slaterank.config.schema import Side
from slaterank.features.appending import Change, appended
from slaterank.features.counters import Gains, added, counted_groupings, gain_of, group_keys, tally
from slaterank.features.history import History
from slaterank.features.source import Row
from slaterank.folder import Project
from slaterank.store import feast_views, views
from slaterank.store.feedback.changes import Changes
from slaterank.store.feedback.log import FeedbackLog
from slaterank.store.feedback.profiles import SUBJECTS, merged, retirements
from slaterank.store.feedback.reports import News, Report
from slaterank.store.materialize import period_start
from slaterank.store.snapshot import BATCH_ROWS, Snapshot

CACHED_BATCHES = 32


class SnapshotFeatures:
    """A `FeatureSource` that holds a project's latest features in memory, with no Redis."""

    def __init__(self, project: Project, snapshot: Snapshot | None = None) -> None:
        """By default, they are those of the project's last `dvc repro`."""
        self._snapshot, self._log = snapshot or Snapshot(project.root), FeedbackLog(project)
        self._types = feast_views.view_types(self._snapshot.schema)
        self._floor = self._snapshot.description.through
        self._erasures = self._log.erasures(self._floor)
        self._retired = retirements(self._log, 0, self._floor)
        self._posted: dict[str, dict[str, Row]] = {view: {} for view in views.ONLINE_VIEWS}
        self._tables: list[pa.Table] = []
        self._places: dict[str, dict[str, tuple[int, int]]] = {v: {} for v in views.ONLINE_VIEWS}
        self._histories = lru_cache(CACHED_BATCHES)(
            lambda table: [*self._snapshot.histories(self._tables[table])]
        )
        self._fed: dict[str, History] = {}
        self._counters: dict[str, Row] = {}
        self._changed = dict.fromkeys(self._retired)
        for view in views.ONLINE_VIEWS:
            for part in self._snapshot.parts(view):
                for rows in self._snapshot.latest(view, part):
                    self._keep(view, rows)

    def user(self, user_id: str) -> Row | None:
        history = self._history(user_id)
        derived = self._snapshot.rules.features(history) if history.items else {}
        return {**self._row(views.USER_PROFILE, user_id), **derived} or None

    def has_lost(self, user_id: str) -> bool:
        return False

    def changed_items(self) -> Iterator[pa.Table]:
        changed, self._changed = list(self._changed), {}
        schema = feast_views.catalogue_schema(self._snapshot.schema)
        for start in range(0, len(changed), BATCH_ROWS):
            rows = [
                {columns.ITEM: item, columns.RETIRED: self._retired.get(item, False)}
                | {**self._row(views.ITEM_PROFILE, item), **self._counted(item)}
                for item in changed[start : start + BATCH_ROWS]
            ]
            yield pa.Table.from_pylist(rows, schema)

    def add(self, reports: Iterable[Report]) -> None:
        """Take in the rows of a feedback file, with slates that are new, as the service would."""
        numbered = [*enumerate(reports)]
        self._take(News(numbered, {number for number, _ in numbered}, 0), len(numbered))

    def catch_up(self) -> None:
        """Take in the feedback log since the snapshot, as far as the service has."""
        after, last = self._floor, self._log.last_number()
        self._retired |= retirements(self._log, after, last)
        for view, subject in SUBJECTS.items():
            pages = self._log.changes(subject, after, last)
            self._posted[view] = dict(merged(report for page in pages for _, report in page))
        self._changed |= dict.fromkeys([*self._retired, *self._posted[views.ITEM_PROFILE]])
        counted = period_start(self._snapshot, time.time())
        while after < last:
            self._take(news := self._log.news(after, last, self._floor), counted)
            after = news.through

    def _take(self, news: News, counted: int) -> None:
        """Items count the reports up to a number."""
        rules = self._snapshot.rules
        groupings = counted_groupings(self._snapshot.schema)
        by_user: dict[str, list[Change]] = defaultdict(list)
        gains: dict[str, Gains] = defaultdict(dict)
        groups = cache(lambda item: group_keys(groupings, self._row(views.ITEM_PROFILE, item)))
        for change in Changes(self._snapshot)(news):
            if not change.user.startswith(columns.ONE_VISIT):
                by_user[change.user].append(change)
            if change.new.listed and change.number <= counted:
                end, gain = gain_of(change, rules)
                for key in change.new.item, *groups(change.new.item):
                    tally(gains[key], end, gain)
        for user, changes in by_user.items():
            self._fed[user] = appended(self._history(user), changes, rules)
        for key, own in gains.items():
            self._counters[key] = added(self._counted(key), rules.tasks, own)
            self._changed[key] = None

    def add_profiles(self, side: Side, rows: pa.Table) -> None:
        """Take in users or items that the logs do not have: their id and their attributes."""
        self._keep(
            f"{side}_profile", rows.append_column(views.listed(side), pa.repeat(True, len(rows)))
        )

    def _history(self, user: str) -> History:
        if user in self._fed:
            return self._fed[user]
        place = None if self._erasures.of(user) else self._places[views.USER_HISTORY].get(user)
        return self._histories(place[0])[place[1]] if place else self._snapshot.rules.empty()

    def _counted(self, key: str) -> Row:
        return self._counters.get(key) or self._row(views.ITEM_HISTORY, key)

    def _keep(self, view: str, rows: pa.Table) -> None:
        ids = rows[views.key(view)].to_pylist()
        self._places[view].update({key: (len(self._tables), line) for line, key in enumerate(ids)})
        self._tables.append(
            rows if view == views.USER_HISTORY else rows.select(list(self._types[view]))
        )
        if view in views.ITEM_VIEWS:
            self._changed.update(dict.fromkeys(ids))

    def _row(self, view: str, key: str) -> Row:
        is_erased = view == views.USER_PROFILE and self._erasures.of(key)
        place = None if is_erased else self._places[view].get(key)
        held = self._tables[place[0]].slice(place[1], 1).to_pylist()[0] if place else {}
        return {**held, **self._posted[view].get(key, {})}
