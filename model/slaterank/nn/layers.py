"""Small layers that several networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

MASKED = -1e4  # added to a logit that softmax must ignore; finite, so an empty row gives no NaN
HEAVY = 2_000_000  # multiplications; for fewer, a bfloat16 kernel takes too long to start
POSITIONS = 50  # later ones count as the last


class HeavyLinear(nn.Linear):
    """A layer that is large enough to gain when training lowers its `precision`.

    Autocast would lower the small products and the sums as well, which makes them slower.
    """

    precision = torch.float32

    def forward(self, inputs: Tensor) -> Tensor:
        lowered = self.precision != torch.float32 and inputs.numel() * self.out_features > HEAVY
        kind = self.precision if lowered else torch.float32
        bias = None if self.bias is None else self.bias.to(kind)
        return functional.linear(inputs.to(kind), self.weight.to(kind), bias).to(self.precision)


def upper_layers(widths: Sequence[int]) -> nn.Sequential:
    """The rest of a perceptron whose first linear layer, of `widths[0]` outputs, is elsewhere."""
    layers: list[nn.Module] = [nn.ReLU()]
    for inputs, outputs in pairwise(widths):
        layers += [HeavyLinear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Perceptron(nn.Module):
    """Two layers of `dim` units over the concatenation of its inputs.

    Each input has its own share of the first layer, so one that is the same for a whole slate,
    shaped [slates, 1, width], is multiplied once. With `skip`, that layer adds to the result too.
    """

    def __init__(self, widths: Sequence[int], dim: int, *, skip: bool = False) -> None:
        super().__init__()
        self.skip = skip
        self.shares = nn.ModuleList(nn.Linear(w, dim, bias=i == 0) for i, w in enumerate(widths))
        self.output = nn.Linear(dim, dim)

    def forward(self, *inputs: Tensor) -> Tensor:
        first, *others = (share(x) for share, x in zip(self.shares, inputs, strict=True))
        hidden = sum(others, first)
        result: Tensor = self.output(hidden.relu())
        return result + hidden if self.skip else result


def by_position(table: Tensor, length: int) -> Tensor:
    """table [POSITIONS, width] -> the row of each place in a slate [length, width]"""
    return table.index_select(0, torch.arange(length, device=table.device).clamp(max=POSITIONS - 1))
