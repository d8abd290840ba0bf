"""Slate-Aware Ranking: equations 9 to 14 of Ren et al. (WSDM 2023).

`user` is always the paper's e_u, shaped [slates, 1, width]. Serving keeps `UserPath` and never
sees `SlatePath`.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from slaterank.nn.layers import MASKED, Perceptron
from slaterank.nn.slate_encoders import SLATE_ENCODERS


class UserPath(nn.Module):
    def __init__(self, user_width: int, latent_dim: int, dim: int, *, plus: bool) -> None:
        super().__init__()
        self.plus = plus
        self.encoder = Perceptron([user_width], latent_dim)
        self.decoder = Perceptron([user_width, latent_dim], dim, skip=plus)

    def user_latent(self, user: Tensor) -> Tensor:
        """Equation 11: l_u [slates, 1, latent_dim]"""
        latent: Tensor = self.encoder(user)
        return normalize(latent, dim=-1) if self.plus else latent

    def decode(self, latent: Tensor, user: Tensor) -> Tensor:
        """Equation 12: d, from l_s in training or l_u in serving. It joins the backbone's input
        as one more field (equation 13), so that even an FM lets it interact with the item."""
        decoded: Tensor = self.decoder(user, latent)
        return decoded


class SlatePath(nn.Module):
    def __init__(
        self, encoder: str, user_width: int, latent_dim: int, fields: int, dim: int, *, plus: bool
    ) -> None:
        super().__init__()
        self.plus = plus
        self.pooling = SLATE_ENCODERS[encoder](dim)
        widths = [user_width, dim, *([fields] if plus else [])]
        self.encoder = Perceptron(widths, latent_dim, skip=plus)

    def slate_latent(self, slate: Tensor, mask: Tensor, user: Tensor, target: Tensor) -> Tensor:
        """Equation 10: l_s [slates, items or 1, latent_dim]

        `slate` is e_s of equation 9, and `target` the same embeddings of the items to be scored.
        Both are [slates, items, fields, dim].
        """
        pooled = self.pooling(slate.sum(-2), mask)
        if self.plus:
            return normalize(self.encoder(user, pooled, crowding(slate, mask, target)), dim=-1)
        latent: Tensor = self.encoder(user, pooled)
        return latent


@torch.no_grad()
def crowding(slate: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    """How much of the slate is like the target, in each field: [slates, items, fields]

    Attention averages, and so cannot tell one similar neighbour from five. This sum of cosines can.
    """
    usual = slate.mean((0, 1))  # what all items have in common makes no two of them alike
    slate, target = slate - usual, target - usual
    total = (normalize(slate, dim=-1) * mask[..., None, None]).sum(1, keepdim=True)
    return (normalize(target, dim=-1) * total).sum(-1) / mask.sum(1).sqrt()[:, None, None]


def similarity_loss(user_latent: Tensor, slate_latent: Tensor, rows: Tensor) -> Tensor:
    """The squared distance of the latents, summed over the `rows` [slates, items] that count."""
    return ((user_latent - slate_latent).square().sum(-1) * rows).sum()


def joint_loss(task_loss: Tensor, similarity: Tensor, similarity_weight: float) -> Tensor:
    """Equation 14. `task_loss` is the sum of ω_m L_m, and `similarity_weight` is λ."""
    return task_loss + similarity_weight * similarity


def slate_prediction_loss(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
    """For `sar_plus`: the cross entropy of picking each slate's items out of the whole batch.

    The batch is a sample of the catalogue by popularity. It needs no further lookups, and its
    cost does not depend on the catalogue's size.

    queries [slates, 1, dim]; keys [slates, items, dim]; mask [slates, items]
    """
    logits = torch.addmm(~mask.flatten() * MASKED, queries.squeeze(1), keys.flatten(0, 1).T)
    own: Tensor = logits.log_softmax(-1).unflatten(1, mask.shape).diagonal().T
    return -(own * mask).sum()
