"""The saved model: the encoder and the inference path, as they travel in the archive."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from slaterank.columns import VISITOR
from slaterank.config.model import Rerank
from slaterank.config.schema import Schema
from slaterank.errors import SlaterankError
from slaterank.features.builtin import Id
from slaterank.features.encoding import Encoded, Encoder
from slaterank.features.history import HistoryRules
from slaterank.features.kinds.kind import Codes, Values
from slaterank.features.past import Past, slots_of
from slaterank.features.source import Row
from slaterank.ranking.graph import Graph
from slaterank.ranking.rerank import Reranker
from slaterank.training.manifest import FORMAT, MANIFEST, TWIN, Manifest

Floats = NDArray[np.float32]


class Items(NamedTuple):
    states: Floats  # [items, width]
    keys: Codes  # [items, keys]
    counters: Floats  # [items, 1 + groupings, age and sums]


class Predicted(NamedTuple):
    scores: Floats  # [items]
    predictions: Floats  # [items, tasks]
    logits: Floats  # [items, outputs]: what the re-ranker's evaluator corrects


class SavedModel:
    def __init__(self, folder: Path, manifest: Manifest, twin: bool = False) -> None:
        """Its `twin` is the same model as it was before the test rows."""
        self.version, self.seen, self.has_twin = manifest.version, manifest.seen, manifest.twin
        self.schema = Schema.model_validate(manifest.schema)
        self.tasks = list(self.schema.tasks)
        self.reranker = (
            Reranker(Graph(folder / "evaluator.onnx"), Rerank.model_validate(manifest.rerank))
            if manifest.rerank
            else None
        )
        self.encoder = Encoder.load(folder)
        self.rules, self.has_crosses = HistoryRules(self.schema), self.encoder.crosses is not None
        self.sizes = self.encoder.sizes
        prefix = TWIN if twin and manifest.twin else ""
        self._items, self._ranker = (
            Graph(folder / f"{prefix}{n}.onnx") for n in ("items", "ranker")
        )

    @classmethod
    def load(cls, folder: Path, *, twin: bool = False) -> Self:
        if not (folder / MANIFEST).is_file():
            raise SlaterankError(f"There is no trained model in {folder}: run `dvc repro`.")
        values = msgspec.json.decode((folder / MANIFEST).read_bytes())
        if values["format"] > FORMAT:
            raise SlaterankError(
                f"The model has format {values['format']}, and this release of slaterank reads "
                f"formats up to {FORMAT}: upgrade slaterank."
            )
        return cls(folder, msgspec.convert(values, Manifest), twin)

    @property
    def score_weights(self) -> dict[str, float]:
        declared = self.schema.score_weights
        return {o.name: o.score_weight(declared[o.name]) for o in self.encoder.outcomes}

    @property
    def has_users(self) -> bool:
        """Whether training met anyone who was signed in."""
        ids = self.encoder.user[0]
        return not isinstance(ids, Id) or ids.vocabulary != [VISITOR]

    def knows_user(self, user_id: str) -> bool:
        ids = self.encoder.user[0]
        return isinstance(ids, Id) and ids.was_logged(user_id)

    def item_states(self, items: Encoded) -> Floats:
        """[items, width]: all that depends on the item alone."""
        return self._items(**items._asdict())[0]

    def scores(self, predicted: Predicted, weights: Mapping[str, float]) -> Floats:
        """With other `weights` for some tasks. Each counts with the steps that lead to it."""
        if not weights:
            return predicted.scores
        scores = np.zeros_like(predicted.scores)
        for task, weight in {**self.score_weights, **weights}.items():
            steps = [self.tasks.index(step) for step in (task, *self.schema.conditions(task))]
            scores += np.float32(weight) * predicted.predictions[:, steps].prod(1)
        return scores

    def predict(
        self, user: Row, past: Past, items: Items, candidates: Mapping[str, Values]
    ) -> Predicted:
        """`user` has the user's key, features and context, and the time. A candidate feature has
        a value for each item."""
        asked = self.encoder.one_user(user)
        offered = self.encoder.candidates(candidates, len(items.keys))
        inputs = {"user": asked.codes, "user_floats": asked.floats, **past._asdict()}
        inputs |= {"candidate": offered.codes, "candidate_floats": offered.floats}
        slots = past.past_keys, items.keys[None]
        if crosses := self.encoder.crosses:
            slots = slots_of(*slots, crosses.keys)
        inputs |= {"past_slots": slots[0], "slots": slots[1][0], **items._asdict()}
        return Predicted(*self._ranker(**inputs))
