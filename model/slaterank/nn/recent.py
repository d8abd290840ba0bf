"""Target attention over the user's recent items and their outcomes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slaterank.features.layout import Layout
from slaterank.nn.layers import MASKED

OUTCOME_LIMIT = 5.0  # in mean absolute deviations
NOTHING = 1.5  # the logit of an empty last place, so that a short history counts for little


class Memory(NamedTuple):
    keys: Tensor  # [slates, recent, dim]
    values: Tensor  # [slates, recent, dim]
    bias: Tensor  # [slates, 1, recent]: for recency, and to mask a short history


class RecentAttention(nn.Module):
    def __init__(self, layout: Layout, item_width: int, dim: int) -> None:
        super().__init__()
        self.query = nn.Linear(item_width, dim)
        self.outcome = nn.Linear(2 * len(layout.outcomes), 2 * dim)
        self.recency = nn.Parameter(torch.linspace(0, -1, layout.recent))
        self.center = nn.Buffer(torch.tensor([o.center for o in layout.outcomes]), persistent=False)
        self.scale = nn.Buffer(torch.tensor([o.scale for o in layout.outcomes]), persistent=False)

    def remember(self, keys: Tensor, present: Tensor, outcomes: Tensor) -> Memory:
        """keys [slates, recent, dim]; present [slates, recent]; outcomes [slates, recent, tasks]

        An item's value is its key, turned and moved by its outcome: a like and a dislike of the
        same item can then pull in opposite directions.
        """
        missing = outcomes.isnan()
        scaled = ((outcomes - self.center) / self.scale).masked_fill(missing, 0)
        described = torch.cat([scaled.clamp(-OUTCOME_LIMIT, OUTCOME_LIMIT), missing.float()], -1)
        turn, move = self.outcome(described).chunk(2, -1)
        values = (keys * turn + 0.1 * move) * present.unsqueeze(-1)
        bias = torch.where(present, self.recency, MASKED)
        keys, values = (functional.pad(each, (0, 0, 0, 1)) for each in (keys, values))
        return Memory(keys, values, functional.pad(bias, (0, 1), value=NOTHING).unsqueeze(1))

    def summarize(self, memory: Memory) -> Tensor:
        """The history by recency alone: [slates, 1, dim]"""
        return memory.bias.softmax(-1) @ memory.values

    def attend(self, memory: Memory, query: Tensor) -> Tensor:
        """The history as each item sees it: query [slates, items, dim] -> the same shape"""
        return (query @ memory.keys.mT + memory.bias).softmax(-1) @ memory.values
