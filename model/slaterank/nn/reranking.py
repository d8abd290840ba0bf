"""The re-ranker's evaluator: a network that sees whole slates, in order."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from slaterank.features.layout import Layout
from slaterank.nn.heads import Heads
from slaterank.nn.layers import POSITIONS, Perceptron, by_position

WIDTH = 32
KINDS, KEY_WIDTH = 2, 8  # how many kinds of likeness it learns, and in how many dimensions


class Evaluator(nn.Module):
    """Corrects the ranker's logit for each item by its place and its neighbours.

    It starts as no correction at all. The user enters through the ranker's predictions.
    """

    def __init__(self, layout: Layout, item_width: int) -> None:
        super().__init__()
        outputs = sum(layout.outputs)
        self.heads = Heads(layout.outcomes)
        self.keys = nn.Linear(item_width, KINDS * KEY_WIDTH)
        self.sharpness = nn.Parameter(torch.full((KINDS, 1, 1), 1.0))
        self.position = nn.Parameter(torch.zeros(POSITIONS, outputs))
        self.pull = nn.Linear(outputs, 2)
        self.correction = Perceptron([outputs, outputs, 3 * (1 + 2 * KINDS)], WIDTH)
        self.output = nn.Linear(WIDTH, outputs)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def describe(self, fields: Tensor) -> Tensor:
        """What serving keeps of each item: fields [..., fields, dim] -> [..., KINDS * KEY_WIDTH]"""
        keys = self.keys(fields.flatten(-2)).unflatten(-1, (KINDS, KEY_WIDTH))
        return normalize(keys, dim=-1).flatten(-2)

    def forward(self, keys: Tensor, logits: Tensor, mask: Tensor) -> Tensor:
        """keys, logits and the result are [slates, items, ...]; mask [slates, items]"""
        places = torch.arange(logits.shape[1], device=logits.device)
        others, earlier = places[:, None] != places, places[:, None] > places
        keys = keys.unflatten(-1, (KINDS, KEY_WIDTH)).transpose(1, 2)
        likeness = ((keys @ keys.mT - 1) * self.sharpness.exp()).exp()  # [slates, kinds, i, j]
        pull = torch.cat([self.pull(logits).sigmoid(), torch.ones_like(logits[..., :1])], -1)
        pull = pull * mask.unsqueeze(-1)
        relations = torch.cat([likeness * others, likeness * earlier], 1)
        crowding = (relations @ pull.unsqueeze(1)).transpose(1, 2).flatten(-2)
        competition = pull.sum(1, keepdim=True) - pull
        felt = torch.cat([crowding, competition], -1).clamp(min=0).log1p()
        position = by_position(self.position, logits.shape[1]).unsqueeze(0)
        hidden = self.correction(logits, position, felt).relu()
        corrected: Tensor = logits + position + self.output(hidden)
        return corrected
