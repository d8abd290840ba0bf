"""`Ranker`: features and a saved model in, a ranking out."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.columns import user_key
from slaterank.config.rules import Rules
from slaterank.features.kinds import category_of
from slaterank.features.messages import FeatureReader, Id, RequestError, TooLargeError
from slaterank.features.source import FeatureSource
from slaterank.ranking.catalogue import Rows
from slaterank.ranking.explaining import Explainer
from slaterank.ranking.messages import (
    MAX_CATALOGUE,
    RankedItem,
    Ranking,
    Reason,
    Request,
    parse_request,
    text_of,
)
from slaterank.ranking.model import Predicted, SavedModel
from slaterank.ranking.receipts import Placer, Receipt
from slaterank.ranking.rules import Ruling, boosted, with_pins
from slaterank.ranking.scorer import Asker, Candidates, Scorer

if TYPE_CHECKING:
    import pandas as pd

GIVEN = "given"  # the version of an answer in the order of its request

Scores = NDArray[np.float64]


class Ranker:
    """Ranks items for users, with the same numbers in a notebook as in the service.

    Items are held in memory, and the user is read from `features` on every call.
    """

    def __init__(
        self,
        model: SavedModel,
        features: FeatureSource,
        retired: Collection[str] = (),
        rules: Rules | None = None,
    ) -> None:
        self.model, self.features, self.rules = model, features, rules or Rules()
        self.scorer = Scorer(model, features)
        self.watch: Callable[[Asker, Candidates, list[int]], None] = lambda *_: None
        self._reader = FeatureReader(model.schema, model.sizes, retired)

    @classmethod
    def load(cls, path: str | Path = ".", redis_url: str | None = None) -> Self:
        """Load the model of a project folder, with its default rules, or an archive.

        Features come from `redis_url` if it is given, else from the project's last `dvc repro`.
        """
        from slaterank.ranking.loading import default_rules, load_parts

        return cls(*load_parts(Path(path), redis_url), rules=default_rules(Path(path)))

    def refresh(self) -> None:
        """Take in the items that are new or have changed. Ranking may go on meanwhile."""
        self.scorer.refresh()

    def rank(
        self,
        user_id: Id | None = None,
        item_ids: Iterable[Id] | None = None,
        context: Mapping[str, Any] | None = None,
        top_k: int = 50,
        slate_size: int | None = None,
        max_per_category: int | None = None,
        **others: Any,
    ) -> Ranking:
        """The best `top_k` of `item_ids`, or of the catalogue; with `slate_size`, the best slate.

        The `others` are the other fields of a request. All are checked as a request's are.
        """
        asked = {"user_id": user_id, "item_ids": item_ids, "context": context, "top_k": top_k}
        asked |= {"slate_size": slate_size, "max_per_category": max_per_category, **others}
        body = msgspec.json.encode(asked, enc_hook=_plain)
        return self.answer(parse_request(body), os.urandom(16).hex())

    def answer(self, request: Request, request_id: str, *, as_given: bool = False) -> Ranking:
        """Answer a request that `parse_request` has checked. `as_given` keeps its items' order."""
        model, ruling = self.model, Ruling(self.scorer, request, self.rules)
        for task in (weights := request.weights or {}).keys() - model.tasks:
            raise RequestError(f"`weights.{task}` is not a task; known: {', '.join(model.tasks)}.")
        offered, asker = self._candidates(request), self._asker(request)
        candidates = ruling.allowed(asker, offered)
        factors, pins = ruling.factors(candidates), ruling.pins(candidates)
        predicted = self.scorer.predict(asker, candidates)
        own = model.scores(predicted, weights)
        scores = boosted(own, factors)
        size = request.slate_size or request.top_k
        if request.slate_size and not as_given:
            order = self._slate(request, candidates.rows, predicted, scores, pins)
        else:
            keys = -np.arange(float(len(scores))) if as_given else scores
            order = with_pins(best_of_others(keys, size, pins).tolist(), pins)[:size]
        self.watch(asker, candidates, order)

        ids, predictions = [candidates.ids[at] for at in order], predicted.predictions[order]
        by_task = map(dict, map(zip, repeat(model.tasks), predictions.tolist()))
        items = list(map(RankedItem, ids, scores[order].tolist(), by_task, strict=True))
        placers = np.where(factors == 1, Placer.RANKER, Placer.BOOST).astype(np.uint8)
        placers[list(pins.values())] = Placer.PIN
        if request.explain and order:
            found = self._explain(
                asker, candidates.take(order), own[order], weights, (scores - own)[order]
            )
            for item, reasons, placer in zip(items, found, placers[order].tolist(), strict=True):
                item.reasons = [Reason("pin", 0.0)] * (placer == Placer.PIN) + reasons
        version = GIVEN if as_given else model.version
        receipt = Receipt.of(version, model.tasks, ids, predictions, placers[order].tobytes())
        degraded = asker.lacks or not self.scorer.has_items
        return Ranking(request_id, version, degraded, items, str(receipt), ruling.unmet)

    def score(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A copy of `frame` with the columns `score` and, for each task, `TASK_pred`.

        It reads `item_id` and, where it has them, `user_id`, `session_id`, `time` and the context
        and candidate features. Attributes and history are the latest that the source holds.
        """
        from slaterank.ranking.frames import score_frame

        return score_frame(self.scorer, self._reader, frame)

    @cached_property
    def _explain(self) -> Explainer:
        return Explainer(self.scorer)

    def _asker(self, request: Request) -> Asker:
        key = user_key(text_of(request.user_id), text_of(request.session_id))
        context = self._reader.one("context", request.context) if request.context else {}
        return self.scorer.asker(key, context, request.seconds)

    def _candidates(self, request: Request) -> Candidates:
        """An item that is asked for twice has its first values."""
        catalogue, asked = self.scorer.catalogue, request.item_ids
        if asked is None:
            if (size := len(catalogue)) > MAX_CATALOGUE:
                raise TooLargeError(
                    f"The catalogue has {size:,} items and the limit for ranking it whole is "
                    f"{MAX_CATALOGUE:,}; send `item_ids`."
                )
            return Candidates(catalogue.ids[1 : size + 1], np.arange(1, size + 1), {})
        rows = catalogue.rows(ids := list(dict.fromkeys(map(str, asked))))
        self.scorer.counts["unknown_items"] += len(rows) - int(np.count_nonzero(rows))
        sent = self._reader.many("candidate", request.candidate) if request.candidate else {}
        if sent and len(ids) < len(asked):
            first = {str(item): at for at, item in reversed([*enumerate(asked)])}
            sent = {name: [values[first[item]] for item in ids] for name, values in sent.items()}
        return Candidates(ids, rows, sent)

    def _slate(
        self,
        request: Request,
        rows: Rows,
        predicted: Predicted,
        scores: Scores,
        pins: dict[int, int],
    ) -> list[int]:
        reranker, catalogue = self.model.reranker, self.scorer.catalogue
        size, cap = request.slate_size or 0, request.max_per_category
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
        top = best_of_others(scores, reranker.shortlist, pins)
        pins = {place: at for place, at in pins.items() if place < size}
        kinds, pinned = (catalogue.categories(rows[at]) for at in (top, list(pins.values())))
        slates = reranker.propose(
            scores[top], kinds, size - len(pins), cap and min(cap, size), pinned
        )
        lifts = (scores - predicted.scores)[top]
        chosen = reranker.choose(catalogue.states(rows[top]), predicted.logits[top], lifts, slates)
        return with_pins(top[chosen].tolist(), pins)


def best_of_others(scores: Scores, count: int, pins: dict[int, int]) -> Rows:
    best = best_first(scores, count + len(pins))
    return best[~np.isin(best, list(pins.values()))][:count] if pins else best


def best_first(scores: NDArray[Any], count: int) -> Rows:
    """The indices of the `count` highest scores. Equal scores keep their order."""
    costs = -scores
    if not 0 < count < len(scores):
        return costs.argsort(kind="stable")[:count]
    contenders: Rows = (costs <= np.partition(costs, count - 1)[count - 1]).nonzero()[0]
    best: Rows = contenders[costs[contenders].argsort(kind="stable")[:count]]
    return best


def _plain(value: Any) -> object:
    """NumPy and pandas values, and other iterables, as JSON has them."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else list(value)
