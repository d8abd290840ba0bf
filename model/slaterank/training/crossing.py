"""The recent items and the crosses of the training set, computed once for all epochs and trials."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed
from numpy.typing import NDArray

from slaterank import columns
from slaterank.features.encoding import Encoder
from slaterank.features.kinds.kind import Codes, Floats
from slaterank.features.past import Past, slots_of
from slaterank.features.windows import Indices
from slaterank.nn.crosses import Crosses
from slaterank.store.past_slates import PastSlates

STEPS_PER_DEVIATION = 20  # training keeps an item's crosses as bytes; test rows keep them exactly
LEAST_SCALE = 0.1
MOST_THREADS = 4  # each takes whole batches, so the results do not depend on how many there are


@torch.no_grad()
def from_pasts(
    encoder: Encoder,
    pasts: Iterable[PastSlates],
    arrays: Mapping[str, NDArray[Any]],
    profile_floats: NDArray[np.float32],
) -> dict[str, NDArray[Any]]:
    """For one piece. The first gives the encoder the crosses' scale."""
    torch.set_num_threads(1)
    layout, slates, rows = encoder.layout, len(arrays["sizes"]), len(arrays["split"])
    crosses = Crosses(layout) if layout.crosses else None
    recent = np.zeros((slates, layout.recent, 1 + bool(layout.category)), np.int32)
    outcomes = np.zeros((slates, layout.recent, len(layout.outcomes)), np.float32)
    of_slate = torch.zeros(slates, crosses.of_slate if crosses else 0)
    of_item = torch.zeros(rows, crosses.of_item if crosses else 0)
    compared = profile_floats[:, : layout.item_traits]

    def fill(some: Indices, at: Indices, past: Past, keys: Codes, counters: Floats) -> None:
        recent[some], outcomes[some] = past.recent, past.recent_outcomes
        if crosses:
            past_slots, slots = slots_of(past.past_keys, keys, crosses.keys)
            floats = compared[arrays["profile_row"][at]]
            inputs = past.past_floats, past_slots, past.past_vectors, slots, floats, counters
            of_slate[some], of_item[at] = crosses(*map(torch.from_numpy, inputs))

    Parallel(min(cpu_count(), MOST_THREADS), "threading")(delayed(fill)(*each) for each in pasts)
    if layout.crosses:
        if not layout.crosses.centers:
            trained = np.flatnonzero(arrays["split"] == columns.SPLITS.index(columns.TRAIN))
            sample = trained[:: len(trained) // 100_000 + 1] if len(trained) > 1 else [0, 0]
            their_slates = arrays["sizes"].cumsum().searchsorted(sample, "right")
            values = torch.cat([of_slate[their_slates], of_item[torch.as_tensor(sample)]], 1)
            layout.crosses.centers = values.mean(0).tolist()
            layout.crosses.scales = values.std(0).clamp(min=LEAST_SCALE).tolist()
        of_slate, of_item = Crosses(layout).standardized(of_slate, of_item)
    test = columns.SPLITS.index(columns.TEST)
    tested = of_item.numpy()[(arrays["split"] == test) | (arrays["task_split"] == test).any(1)]
    return {
        "recent": recent,
        "recent_outcomes": outcomes,
        "slate_crosses": of_slate.numpy(),
        "crosses": of_item.mul_(STEPS_PER_DEVIATION).round_().to(torch.int8).numpy(),
        "test_crosses": tested,
    }
