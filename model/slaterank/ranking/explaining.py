"""Why an item has its score: what the score loses when one thing about the item is unknown.

An item's id, counts and rates have learnt much of what its attributes cause. So those are hidden
first, and get only what the attributes leave unexplained.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from slaterank.columns import ITEM, SHOWN_AT
from slaterank.features.encoding import Encoded
from slaterank.ranking.messages import Reason
from slaterank.ranking.model import Items
from slaterank.ranking.scorer import PREDICT_ROWS, Asker, Candidates, Scorer, id_keys

REASONS = 3
HISTORY = "history"  # what this user has done with this very item


class Explainer:
    """Each item is scored in variants: with no history, as a new item, and as a new item that
    lacks each attribute and each candidate feature in turn."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, encoder, schema = scorer, scorer.model.encoder, scorer.model.schema
        features = [*schema.attributes["item"], *schema.attributes["candidate"]]
        self._names = [HISTORY, ITEM, *(feature.name for feature in features)]
        self._variant = {feature.column: n for n, feature in enumerate(features, 2)}
        self._blank, size = scorer.catalogue.encoded(np.zeros(1, np.intp)), len(self._names)
        self._hidden = [np.zeros((size, array.shape[1]), bool) for array in self._blank]
        for number, (field, *places) in enumerate(encoder.sides["item"].places):
            is_attribute = 0 < number <= encoder.attributes
            for hidden, place in zip(self._hidden, places, strict=True):
                hidden[self._variant[field.column] if is_attribute else slice(1, None), place] = (
                    True
                )
        self._groups = np.ones((size, 1 + len(encoder.crossed)), bool)  # whether each is known
        self._groups[1:, 0] = False
        for number, column in enumerate(encoder.crossed, 1):
            self._groups[self._variant[column], number] = False
        self._keys = self._groups.repeat([1, *encoder.crossed.values()], 1)
        self._keys[0, 0] = False

    def __call__(
        self,
        asker: Asker,
        items: Candidates,
        scores: NDArray[np.float32],
        weights: Mapping[str, float],
        lifts: NDArray[np.float64],
    ) -> list[list[Reason]]:
        """`scores` are the model's, and `lifts` what boosts have added to them."""
        step, places = max(1, PREDICT_ROWS // len(self._names)), range(len(items.ids))
        pieces = (items.take(places[start : start + step]) for start in places[::step])
        without = np.concatenate([self._scores(asker, piece, weights) for piece in pieces])
        before = np.column_stack([scores, without[:, 0], *[without[:, 1]] * (len(self._names) - 2)])
        effects, names = np.column_stack([before - without, lifts]), [*self._names, "boost"]
        strongest = np.argsort(-abs(effects), 1, kind="stable")[:, :REASONS]
        return [
            [Reason(names[at], own[at]) for at in order if abs(own[at]) > 1e-6 * abs(score)]
            for own, order, score in zip(effects.tolist(), strongest.tolist(), scores, strict=True)
        ]

    def _scores(
        self, asker: Asker, items: Candidates, weights: Mapping[str, float]
    ) -> NDArray[np.float32]:
        """[items, variants]"""
        model, catalogue, size = self._scorer.model, self._scorer.catalogue, len(self._names)
        keys = id_keys(items.ids, items.rows, asker.strangers)
        whole = catalogue.items(items.rows, keys, asker.row[SHOWN_AT])
        arrays = zip(self._hidden, self._blank, catalogue.encoded(items.rows), strict=True)
        encoded = (np.where(hidden, blank, own[:, None]) for hidden, blank, own in arrays)
        count = len(keys) * size
        varied = Items(
            model.item_states(Encoded._make(a.reshape(count, a.shape[-1]) for a in encoded)),
            (whole.keys[:, None] * self._keys).reshape(count, -1),
            (whole.counters[:, None] * self._groups[..., None]).reshape(
                count, *whole.counters.shape[1:]
            ),
        )
        sent = {
            column: [
                None if n == self._variant[column] else value
                for value in values
                for n in range(size)
            ]
            for column, values in items.features.items()
        }
        return model.scores(model.predict(asker.row, asker.past, varied, sent), weights).reshape(
            -1, size
        )
