"""Re-ranking by generator and evaluator (section 4.3 of the paper)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slaterank.config.model import Rerank
from slaterank.ranking.graph import Graph

MAX_PENALTY = 3.0  # per item of the same category, in standard deviations of the scores
MAX_NOISE = 0.3


class Reranker:
    def __init__(self, evaluator: Graph, settings: Rerank) -> None:
        self.shortlist = settings.shortlist
        self._evaluator = evaluator
        # Drawn once, so that the same request always gets the same slate.
        chance = np.random.default_rng(0)
        self._penalties = np.linspace(0, 1, settings.proposals)[:, None] ** 2 * MAX_PENALTY
        self._noise = chance.gumbel(size=(settings.proposals, settings.shortlist))
        self._noise *= chance.uniform(0, MAX_NOISE, (settings.proposals, 1))
        self._noise[::2] = 0

    def choose(
        self,
        states: NDArray[np.float32],
        logits: NDArray[np.float32],
        lifts: NDArray[Any],
        slates: NDArray[np.intp],
    ) -> NDArray[np.intp]:
        """The slate with the highest expected total score, with what a request has added to each
        item's. All are indices into the shortlist."""
        if not slates.size:
            return slates.ravel()
        [utilities] = self._evaluator(states=states, logits=logits, slates=slates)
        best: NDArray[np.intp] = slates[(utilities + lifts[slates].sum(1)).argmax()]
        return best

    def propose(
        self,
        scores: NDArray[Any],
        categories: Sequence[str | None],
        size: int,
        cap: int | None,
        pinned: Sequence[str | None] = (),
    ) -> NDArray[np.intp]:
        """[proposals, size]: greedy slates, each with its own taste for variety and its own noise.

        `scores` are in falling order. The first proposal is the plain top `size` within the cap.
        A tight cap makes slates shorter. It does not bind items that have no category. The
        categories of `pinned` items count towards it.
        """
        if not len(scores):
            return np.empty((0, 0), np.intp)
        firsts: dict[str | int, int] = {}
        groups = [firsts.setdefault(n if c is None else c, n) for n, c in enumerate(categories)]
        alike = np.equal.outer(groups, groups)
        had = np.array([pinned.count(category) if category else 0 for category in categories])
        room = (cap - had).clip(0) if cap else size
        size = min(size, int(np.minimum(np.bincount(groups, minlength=len(groups)), room).sum()))
        appeal = scores / (scores.std() or 1.0) + self._noise[:, : len(scores)]
        proposals = np.arange(len(appeal))
        slates, taken = np.empty((len(appeal), size), np.intp), np.zeros_like(appeal) + had
        for place in range(size):
            if cap:
                appeal[taken >= cap] = -np.inf
            slates[:, place] = chosen = (appeal - self._penalties * taken).argmax(1)
            taken += alike[chosen]
            appeal[proposals, chosen] = -np.inf
        return slates
