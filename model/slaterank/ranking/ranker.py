"""`Ranker`: features and a saved model in, a ranking out."""

import os
import time as clock
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.columns import ITEM, ONE_VISIT, SHOWN_AT, USER, VISITOR, prediction, user_key
from slaterank.errors import SlaterankError
from slaterank.features.history import History, context_hash
from slaterank.features.kinds import category_of
from slaterank.features.messages import FeatureReader, Id, RequestError, TooLargeError
from slaterank.features.past import Past, past_of
from slaterank.features.source import FeatureSource, FeaturesUnavailableError, Row
from slaterank.features.windows import window_of
from slaterank.ranking.catalogue import Catalogue
from slaterank.ranking.messages import MAX_CATALOGUE, RankedItem, Ranking, Request, parse_request
from slaterank.ranking.model import Predicted, SavedModel

if TYPE_CHECKING:
    import pandas as pd

PREDICT_ROWS = 2048
Rows = NDArray[np.intp]
Values = NDArray[np.float32]
Lists = Mapping[str, list[Any]]

_AS_JSON: Any = {
    "orient": "records",
    "double_precision": 15,
    "date_format": "iso",
    "date_unit": "us",
}


class Ranker:
    """Ranks items for users, with the same numbers in a notebook as in the service.

    Items are held in memory, and the user is read from `features` on every call.
    """

    def __init__(
        self, model: SavedModel, features: FeatureSource, retired: Collection[str] = ()
    ) -> None:
        self.model = model
        self.features = features
        self.counts: Counter[str] = Counter()  # unknown_users and unknown_items met so far
        self._reader = FeatureReader(model.schema, model.sizes, retired)
        self._catalogue = Catalogue(model)
        self._has_items = False
        with suppress(FeaturesUnavailableError):
            self.refresh()

    @classmethod
    def load(cls, path: str | Path = ".", redis_url: str | None = None) -> Self:
        """Load the model of a project folder, or an archive.

        Features come from `redis_url` if it is given, else from the project's last `dvc repro`.
        """
        from slaterank.ranking.loading import load_parts

        return cls(*load_parts(Path(path), redis_url))

    def refresh(self) -> None:
        """Take in the items that are new or have changed. Ranking may go on meanwhile."""
        for items in self.features.changed_items():
            self._catalogue.update(items)
        self._has_items = len(self._catalogue) > 0

    def rank(
        self,
        user_id: Id | None = None,
        item_ids: Iterable[Id] | None = None,
        context: Mapping[str, Any] | None = None,
        top_k: int = 50,
        slate_size: int | None = None,
        max_per_category: int | None = None,
        *,
        session_id: Id | None = None,
        candidate: Mapping[str, Iterable[Any]] | None = None,
        time: datetime | str | None = None,
    ) -> Ranking:
        """The best `top_k` of `item_ids`, or of the catalogue; with `slate_size`, the best slate.

        The arguments are checked as a request to the service is, and have the same limits.
        """
        asked: list[Any] = [user_id, item_ids, context, top_k, slate_size, max_per_category]
        asked += [session_id, candidate, time]
        body = msgspec.json.encode(Request(*asked), enc_hook=_plain)
        return self.answer(parse_request(body), os.urandom(16).hex())

    def answer(self, request: Request, request_id: str) -> Ranking:
        """Answer a request that `parse_request` has checked."""
        degraded = not self._has_items
        ids, rows = self._candidates(request.item_ids)
        user, missing = self._user(request)
        candidates = self._candidate_features(request, ids)
        if not ids:
            return Ranking(request_id, self.model.version, degraded or missing, [])
        scores, predictions, _ = predicted = self._predict(user, ids, rows, candidates)
        if request.slate_size:
            order = self._slate(rows, predicted, request.slate_size, request.max_per_category)
        else:
            order = best_first(scores, request.top_k)
        by_task = map(dict, map(zip, repeat(self.model.tasks), predictions[order].tolist()))
        chosen = [ids[index] for index in order.tolist()]
        items = list(map(RankedItem, chosen, scores[order].tolist(), by_task))
        return Ranking(request_id, self.model.version, degraded or missing, items)

    def score(self, frame: "pd.DataFrame") -> "pd.DataFrame":
        """A copy of `frame` with the columns `score` and, for each task, `TASK_pred`.

        It reads `item_id` and, where it has them, `user_id`, `session_id`, `time` and the context
        and candidate features. Attributes and history are the latest that the source holds.
        """
        if ITEM not in frame or frame[ITEM].isna().any():
            raise SlaterankError(f"The frame needs a column `{ITEM}` with no empty cell.")
        if USER not in frame and self.model.has_users:
            raise SlaterankError(f"The frame needs a column `{USER}`, which is empty for visitors.")
        features, now = self.model.schema.features, clock.time()
        keys = [
            n for n in dict.fromkeys([USER, "session_id", "time", *features.context]) if n in frame
        ]
        offered = [name for name in features.candidate if name in frame]
        given = frame[[*dict.fromkeys([ITEM, *keys, *offered])]].convert_dtypes()
        ids = given[ITEM].astype(str).to_numpy()
        rows = self._catalogue.rows(ids.tolist())
        sent = {name: msgspec.json.decode(given[name].to_json(**_AS_JSON)) for name in offered}
        candidates = self._reader.many("candidate", sent)
        lines = given[keys].assign(_=0).to_json(**_AS_JSON, lines=True)  # one for each row
        asked = lines.split("\n")[: len(frame)]
        values = np.empty((len(frame), 1 + len(self.model.tasks)), np.float32)
        for record, at in given.groupby(np.array(asked)).indices.items():
            cells = msgspec.json.decode(str(record))
            key = user_key(_text(cells.get(USER)), _text(cells.get("session_id")))
            context = {name: cells[name] for name in features.context if name in cells}
            when = "time" not in context and cells.get("time")
            user = {**(self.features.user(key) or {}), **self._reader.one("context", context)}
            user |= {USER: key, SHOWN_AT: Request(time=when or now).seconds}
            scores, predictions, _ = self._predict(
                user, ids[at].tolist(), rows[at], _taken(candidates, at)
            )
            values[at] = np.column_stack([scores, predictions])
        outputs = ["score", *map(prediction, self.model.tasks)]
        return frame.assign(**dict(zip(outputs, values.T, strict=True)))

    def _candidates(self, item_ids: list[Id] | None) -> tuple[list[str], Rows]:
        """The distinct candidates as text, in the order given, and their rows in the catalogue."""
        if item_ids is None:
            return self._whole_catalogue()
        ids = list(dict.fromkeys(map(str, item_ids)))
        rows = self._catalogue.rows(ids)
        self.counts["unknown_items"] += len(rows) - int(np.count_nonzero(rows))
        return ids, rows

    def _whole_catalogue(self) -> tuple[list[str], Rows]:
        size = len(self._catalogue)
        if size > MAX_CATALOGUE:
            raise TooLargeError(
                f"The catalogue has {size:,} items and the limit for ranking it whole is "
                f"{MAX_CATALOGUE:,}; send `item_ids`."
            )
        return self._catalogue.ids[1 : size + 1], np.arange(1, size + 1)

    def _candidate_features(self, request: Request, ids: list[str]) -> Lists:
        """An item that is asked for twice has its first values."""
        lists = self._reader.many("candidate", request.candidate) if request.candidate else {}
        if not lists or len(ids) == len(asked := request.item_ids or []):
            return lists
        first = {str(item): at for at, item in reversed([*enumerate(asked)])}
        return _taken(lists, [first[item] for item in ids])

    def _user(self, request: Request) -> tuple[Row, bool]:
        """The user's side of the input, and whether features that should be in it are missing."""
        key = user_key(_text(request.user_id), _text(request.session_id))
        user = self._reader.one("context", request.context) if request.context else {}
        user[USER], user[SHOWN_AT] = key, request.seconds
        if key == ONE_VISIT:
            return user, False
        try:
            if (stored := self.features.user(key)) is not None:
                return {**stored, **user}, False
            self.counts["unknown_users"] += not key.startswith(VISITOR)
            return user, self.model.knows_user(key) and self.features.has_lost(key)
        except FeaturesUnavailableError:
            return user, True

    def _predict(self, user: Row, ids: Sequence[str], rows: Rows, candidates: Lists) -> Predicted:
        strangers: dict[str, int] = {}
        past, keys = self._past(user, strangers), _id_keys(ids, rows, strangers)

        def predict(at: slice) -> Predicted:
            items = self._catalogue.items(rows[at], keys[at], user[SHOWN_AT])
            return self.model.predict(user, past, items, {n: v[at] for n, v in candidates.items()})

        starts = range(0, len(rows), PREDICT_ROWS)
        first, *others = (predict(slice(start, start + PREDICT_ROWS)) for start in starts)
        return (
            Predicted(*map(np.concatenate, zip(first, *others, strict=True))) if others else first
        )

    def _past(self, user: Row, strangers: dict[str, int]) -> Past:
        rules = self.model.rules
        history = rules.of_row(user)
        if not self.model.has_crosses:
            start = max(len(history.items) - self.model.encoder.recent, 0)
            history = History(history.items[start:], history.entries[start:], [])
        ids = history.items[::-1]
        rows = self._catalogue.rows(ids) if ids else np.zeros(1, np.intp)
        traits = self._catalogue.traits(rows, _id_keys(ids, rows, strangers) if ids else rows)
        context = np.array([[context_hash(user.get(name)) for name in rules.context]], np.int32)
        now, window = np.array([round(user[SHOWN_AT] * 1e6)]), window_of(history, rules)
        return past_of(window, traits, now, context, rules, self.model.encoder.recent)

    def _slate(self, rows: Rows, predicted: Predicted, size: int, cap: int | None) -> Rows:
        reranker = self.model.reranker
        if reranker is None:
            raise RequestError(
                "`slate_size` needs a model trained with `model.rerank.enabled: true`."
            )
        if size > reranker.shortlist:
            raise RequestError(
                f"`slate_size` can be at most {reranker.shortlist}, the `model.rerank.shortlist`."
            )
        if cap and category_of(self.model.schema) is None:
            raise RequestError("`max_per_category` needs an item feature that is a category.")
        top = best_first(predicted.scores, reranker.shortlist)
        states = self._catalogue.states(rows[top])
        categories = [self._catalogue.categories[row] for row in rows[top].tolist()]
        logits, scores = predicted.logits[top], predicted.scores[top]
        chosen = reranker.choose(states, logits, scores, categories, size, cap and min(cap, size))
        return top[chosen]


def best_first(scores: Values, count: int) -> Rows:
    """The indices of the `count` highest scores. Equal scores keep their order."""
    costs = -scores
    if not 0 < count < len(scores):
        return costs.argsort(kind="stable")[:count]
    contenders: Rows = (costs <= np.partition(costs, count - 1)[count - 1]).nonzero()[0]
    return contenders[costs[contenders].argsort(kind="stable")[:count]]


def _id_keys(ids: Sequence[str], rows: Rows, strangers: dict[str, int]) -> Rows:
    """An item is known by its row. Those that the catalogue lacks are numbered as they come."""
    if rows.all():
        return rows
    keys, unknown = rows.copy(), np.flatnonzero(rows == 0).tolist()
    keys[unknown] = [strangers.setdefault(ids[at], -2 - len(strangers)) for at in unknown]
    return keys


def _taken(lists: Lists, places: Collection[Any]) -> Lists:
    return {name: [values[at] for at in places] for name, values in lists.items()}


def _text(given: Id | None) -> str | None:
    return None if given is None else str(given)


def _plain(value: Any) -> object:
    """NumPy and pandas values, and other iterables, as JSON has them."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else list(value)
