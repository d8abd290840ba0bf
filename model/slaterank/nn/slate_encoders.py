"""The ways to pool a slate, ahead of the perceptron of equation 10.

Each takes the slate's vectors [slates, items, dim] and its mask [slates, items], with the real
items first. It gives [slates, items, dim] if the result depends on the target item, and
[slates, 1, dim] if not.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from slaterank.nn.layers import MASKED


class SumPooling(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()

    def forward(self, slate: Tensor, mask: Tensor) -> Tensor:
        return (slate * mask.unsqueeze(-1)).sum(1, keepdim=True)


class Lstm(nn.Module):
    """The state after the slate's last item."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(dim, dim, batch_first=True)

    def forward(self, slate: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.lstm(slate)[0]
        return states.take_along_dim(mask.sum(1)[:, None, None] - 1, dim=1)


class TargetAttention(nn.Module):
    """Each item in turn is the query, and weighs all the items of its slate."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.query = nn.Linear(dim, dim)

    def forward(self, slate: Tensor, mask: Tensor) -> Tensor:
        scores: Tensor = self.query(slate) @ slate.mT + ~mask.unsqueeze(1) * MASKED
        return scores.softmax(-1) @ slate


class Transformer(nn.Module):
    """One encoder layer. Sinusoids give the order, so a slate may have any length."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        heads = 1 if dim % 2 else 2
        self.layer = nn.TransformerEncoderLayer(
            dim, heads, 2 * dim, dropout=0.0, batch_first=True, norm_first=True
        )
        self.order = nn.Linear(8, dim)

    def forward(self, slate: Tensor, mask: Tensor) -> Tensor:
        places = torch.arange(slate.shape[1], device=slate.device).unsqueeze(-1)
        angles = places / 4.0 ** torch.arange(4, device=slate.device)
        order = self.order(torch.cat([angles.sin(), angles.cos()], -1))
        encoded: Tensor = self.layer(slate + 0.1 * order, src_key_padding_mask=~mask)
        return encoded


SLATE_ENCODERS: dict[str, Callable[[int], nn.Module]] = {
    "sum": SumPooling,
    "lstm": Lstm,
    "attention": TargetAttention,
    "transformer": Transformer,
}
