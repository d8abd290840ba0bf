"""`Scorer`: a model with its catalogue, from a user and some items to predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from slaterank.columns import ONE_VISIT, SHOWN_AT, USER, VISITOR
from slaterank.features.history import History, context_hash
from slaterank.features.kinds.kind import Values
from slaterank.features.past import Past, past_of
from slaterank.features.source import FeatureSource, FeaturesUnavailableError, Row
from slaterank.features.windows import window_of
from slaterank.ranking.catalogue import Catalogue, Rows
from slaterank.ranking.model import Predicted, SavedModel

PREDICT_ROWS = 2048


class Asker(NamedTuple):
    """The user's side of a request."""

    row: Row  # their key, features and context, and the time
    history: History
    past: Past
    strangers: dict[str, int]  # the keys of items that the catalogue lacks
    lacks: bool  # features that should have been at hand


class Candidates(NamedTuple):
    ids: Sequence[str]
    rows: Rows  # in the catalogue
    features: Mapping[str, Values]  # a value for each item

    def take(self, places: Sequence[int]) -> Candidates:
        features = {name: [values[at] for at in places] for name, values in self.features.items()}
        return Candidates([self.ids[at] for at in places], self.rows[list(places)], features)


class Scorer:
    def __init__(self, model: SavedModel, features: FeatureSource) -> None:
        self.model, self.features, self.catalogue = model, features, Catalogue(model)
        self.counts: Counter[str] = Counter()  # unknown_users and unknown_items met so far
        self.has_items = False
        with suppress(FeaturesUnavailableError):
            self.refresh()

    def refresh(self) -> None:
        for items in self.features.changed_items():
            self.catalogue.update(items)
        self.has_items = len(self.catalogue) > 0

    def asker(self, key: str, context: Mapping[str, Any], seconds: float) -> Asker:
        stored, lacks = None, False
        try:
            if key != ONE_VISIT and (stored := self.features.user(key)) is None:
                self.counts["unknown_users"] += not key.startswith(VISITOR)
                lacks = self.model.knows_user(key) and self.features.has_lost(key)
        except FeaturesUnavailableError:
            lacks = True
        row, strangers = (
            {**(stored or {}), **context, USER: key, SHOWN_AT: seconds},
            dict[str, int](),
        )
        history = self.model.rules.of_row(row)
        return Asker(row, history, self._past(row, history, strangers), strangers, lacks)

    def predict(self, asker: Asker, candidates: Candidates) -> Predicted:
        (ids, rows, features), user = candidates, asker.row
        if not len(rows):
            nothing = np.zeros((0, len(self.model.tasks)), np.float32)
            return Predicted(nothing[:, 0], nothing, nothing)
        keys = id_keys(ids, rows, asker.strangers)

        def predict(at: slice) -> Predicted:
            items = self.catalogue.items(rows[at], keys[at], user[SHOWN_AT])
            return self.model.predict(
                user, asker.past, items, {n: v[at] for n, v in features.items()}
            )

        starts = range(0, len(rows), PREDICT_ROWS)
        first, *others = (predict(slice(start, start + PREDICT_ROWS)) for start in starts)
        return (
            Predicted(*map(np.concatenate, zip(first, *others, strict=True))) if others else first
        )

    def _past(self, user: Row, history: History, strangers: dict[str, int]) -> Past:
        rules = self.model.rules
        if not self.model.has_crosses:
            start = max(len(history.items) - self.model.encoder.recent, 0)
            history = History(history.items[start:], history.entries[start:], [])
        ids = history.items[::-1]
        rows = self.catalogue.rows(ids) if ids else np.zeros(1, np.intp)
        traits = self.catalogue.traits(rows, id_keys(ids, rows, strangers) if ids else rows)
        context = np.array([[context_hash(user.get(name)) for name in rules.context]], np.int32)
        now, window = np.array([round(user[SHOWN_AT] * 1e6)]), window_of(history, rules)
        return past_of(window, traits, now, context, rules, self.model.encoder.recent)


def id_keys(ids: Sequence[str], rows: Rows, strangers: dict[str, int]) -> Rows:
    """An item is known by its row. Those that the catalogue lacks are numbered as they come."""
    if rows.all():
        return rows
    keys, unknown = rows.copy(), np.flatnonzero(rows == 0).tolist()
    keys[unknown] = [strangers.setdefault(ids[at], -2 - len(strangers)) for at in unknown]
    return keys
