"""The term of `sar_plus` that makes the user side predict which items its slate holds."""

from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.nn.layers import MASKED
from slaterank.nn.layout import Layout
from slaterank.nn.network import UserSide


class SlatePrediction(nn.Module):
    """A softmax over the batch's items, which are a sample of the catalogue by popularity.

    It needs no further lookups, and its cost does not depend on the catalogue's size.
    """

    def __init__(self, layout: Layout, user_width: int, model: Model) -> None:
        super().__init__()
        self.query = nn.Linear(model.latent_dim, model.embedding_dim)

    def forward(self, user: UserSide, user_latent: Tensor, shown: Tensor, mask: Tensor) -> Tensor:
        """shown [slates, items, fields, dim]; mask [slates, items] -> the summed cross entropy"""
        query = user.fields.sum(-2) + self.query(user_latent)
        keys = shown.sum(-2)
        logits = query.squeeze(1) @ keys.flatten(0, 1).T + ~mask.flatten() * MASKED
        own = (query * keys).sum(-1)
        loss: Tensor = ((logits.float().logsumexp(-1, keepdim=True) - own) * mask).sum()
        return loss
