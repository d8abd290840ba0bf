"""A request's rules at work: which candidates stay, what lifts them, and where some must stand."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from slaterank.columns import ITEM
from slaterank.config.rules import Rules, Where
from slaterank.config.schema import Schema
from slaterank.features.messages import RequestError
from slaterank.ranking.attributes import Attributes, Mask
from slaterank.ranking.scorer import Asker, Candidates, Scorer

SHOWN = "shown"


class Ruling:
    """`unmet` gathers the rules that could not be honoured."""

    def __init__(self, scorer: Scorer, asked: Rules, defaults: Rules) -> None:
        self._scorer, self._asked, self._rules = scorer, asked, asked.over(defaults)
        self._defaults, self.unmet = defaults, list[str]()

    def allowed(self, asker: Asker, candidates: Candidates) -> Candidates:
        kept = ~self._scorer.catalogue.retired.take(candidates.rows)
        if where := self._rules.filter:
            kept &= self._matches(where, candidates, "filter", self._asked.filter or {})
        if seen := self._seen(asker):
            kept &= ~np.fromiter(map(seen.__contains__, candidates.ids), bool, len(kept))
        return candidates if kept.all() else candidates.take(kept.nonzero()[0].tolist())

    def factors(self, candidates: Candidates) -> NDArray[np.float64]:
        factors = np.ones(len(candidates.rows))
        for number, boost in enumerate(self._rules.boost or ()):
            own = boost.where if self._asked.boost else {}
            factors[self._matches(boost.where, candidates, f"boost[{number}].where", own)] *= (
                boost.by
            )
        return factors.clip(1e-12, 1e12)

    def pins(self, candidates: Candidates) -> dict[int, int]:
        """The candidate for each place, in the order of the places."""
        pins = self._rules.pin or {}
        if len(set(pins.values())) < len(pins):
            raise RequestError("`pin` gives one place to two items.")
        found = {item: at for at, item in enumerate(candidates.ids) if item in pins} if pins else {}
        self.unmet += [f"pin.{item}" for item in pins if item not in found]
        return dict(sorted((pins[item], at) for item, at in found.items()))

    def _matches(self, where: Where, candidates: Candidates, at: str, own: Where) -> Mask:
        """A default may name an attribute that this release lacks. A request's `own` may not."""
        attributes, found = self._scorer.catalogue.attributes, np.ones(len(candidates.rows), bool)
        for name, asked in where.items():
            if asked is None and name in (self._defaults.filter or ()):
                continue
            if name not in own and name != ITEM and name not in attributes.features:
                self.unmet.append(f"{at}.{name}")
                found &= at == "filter"
                continue
            matches = attributes.match(name, asked, candidates.ids, candidates.rows, at)
            if asked is not None:
                found &= matches
                self.unmet += [f"{at}.{name}"] * (name != ITEM and not self._scorer.has_items)
        return found

    def _seen(self, asker: Asker) -> set[str]:
        name, tasks, history = self._rules.exclude_seen, self._scorer.model.tasks, asker.history
        if not name:
            return set()
        if name in tasks:
            seen = set(
                compress(history.items, history.entries["outcomes"][:, tasks.index(name)] > 0)
            )
        elif name == SHOWN:
            seen = set(history.items)
        elif self._asked.exclude_seen:
            raise RequestError(f"`exclude_seen` is {name!r}; known: {', '.join([SHOWN, *tasks])}.")
        else:
            seen = set()
        self.unmet += ["exclude_seen"] * (asker.lacks or name not in (SHOWN, *tasks))
        return seen


def boosted(scores: NDArray[np.float32], factors: NDArray[np.float64]) -> NDArray[np.float64]:
    """Above 1, a factor raises a score of either sign."""
    return np.where(scores < 0, scores / factors, scores * factors)


def with_pins(others: list[int], pins: dict[int, int]) -> list[int]:
    for place, candidate in pins.items():
        others.insert(place, candidate)
    return others


def check_defaults(rules: Rules, schema: Schema) -> None:
    """Refuse a mistake in `serve.rules` before any request meets it."""
    attributes, none = Attributes(schema), np.zeros(0, np.intp)
    named = {f"boost[{n}].where": boost.where for n, boost in enumerate(rules.boost or ())}
    for at, where in {"filter": rules.filter or {}, **named}.items():
        for name, asked in where.items():
            attributes.match(name, asked, [], none, f"serve.rules.{at}")
    if rules.exclude_seen and rules.exclude_seen not in (SHOWN, *schema.tasks):
        raise RequestError(f"`serve.rules.exclude_seen` must be {SHOWN} or a task.")
    if len(set((rules.pin or {}).values())) < len(rules.pin or {}):
        raise RequestError("`serve.rules.pin` gives one place to two items.")
