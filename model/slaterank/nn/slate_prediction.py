"""The term of `sar_plus` that makes the user side predict which items its slate holds."""

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.nn.layers import MASKED
from slaterank.nn.layout import Layout
from slaterank.nn.network import UserSide


class SlatePrediction(nn.Module):
    def __init__(self, layout: Layout, user_width: int, model: Model) -> None:
        super().__init__()
        self.query = nn.Linear(model.latent_dim, model.embedding_dim)

    def forward(self, user: UserSide, user_latent: Tensor, shown: Tensor, mask: Tensor) -> Tensor:
        """shown [slates, items, fields, dim]; mask [slates, items]"""
        return in_batch_loss(user.fields.sum(-2) + self.query(user_latent), shown.sum(-2), mask)


def in_batch_loss(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """The cross entropy of picking each slate's own items from among those of the whole batch.

    The batch is a sample of the catalogue by popularity. It needs no further lookups, and its
    cost does not depend on the catalogue's size.

    queries [slates, 1, dim]; keys [slates, items, dim]; mask [slates, items]
    """
    logits = torch.addmm(~mask.flatten() * MASKED, queries.squeeze(1), keys.flatten(0, 1).T)
    own = logits.log_softmax(-1).unflatten(1, mask.shape).diagonal().T
    return -(own * mask).sum()
