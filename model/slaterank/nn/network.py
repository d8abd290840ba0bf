"""The inference path: everything that serving runs, and nothing that needs the slate."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.features.layout import Layout
from slaterank.nn.backbones import BACKBONES, Parts, Shape
from slaterank.nn.embedding import FieldEmbedding
from slaterank.nn.heads import Heads
from slaterank.nn.recent import Memory, RecentAttention
from slaterank.nn.sar import UserPath


class UserSide(NamedTuple):
    fields: Tensor  # [slates, 1, fields, dim]
    memory: Memory | None

    @property
    def flat(self) -> Tensor:
        """The paper's e_u: [slates, 1, fields * dim]"""
        return self.fields.flatten(-2)


class Network(nn.Module):
    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__()
        dim = model.embedding_dim
        self.user_embedding = FieldEmbedding(layout.user, dim, model.embedding_noise)
        self.item_embedding = FieldEmbedding(layout.item, dim, model.embedding_noise)
        self.recent = RecentAttention(layout, dim) if layout.recent else None
        groups = {"user": layout.user.fields + bool(self.recent), "item": layout.item.fields}
        self.user_width = groups["user"] * dim
        self.user_path = None
        if self.recent:
            groups["interest"] = 1
        if model.method in ("sar", "sar_plus"):
            groups["slate"] = 1
            plus = model.method == "sar_plus"
            self.user_path = UserPath(self.user_width, model.latent_dim, dim, plus=plus)
        self.backbone = BACKBONES[model.backbone](Shape(groups, dim, model.hidden, layout.outputs))
        self.heads = Heads(layout.outcomes)

    def user_side(self, user: Tensor, recent: Tensor, recent_outcomes: Tensor) -> UserSide:
        """user [slates, slots]; recent [slates, recent, 1 or 2]; outcomes [..., tasks]"""
        fields = self.user_embedding(user.unsqueeze(1))
        if not self.recent:
            return UserSide(fields, None)
        keys = self.item_embedding.table(recent)
        memory = self.recent.remember(keys, recent[..., 0] > 0, recent_outcomes)
        summary = self.recent.summarize(memory).unsqueeze(-2)
        return UserSide(torch.cat([fields, summary], -2), memory)

    def item_side(self, fields: Tensor) -> Parts:
        """All that depends on the item alone. fields [slates, items, fields, dim]"""
        parts = self.backbone.project("item", fields)
        if self.recent:
            parts["query"] = self.recent.query(fields.flatten(-2))
        return parts

    def pair_side(self, user: UserSide, item: Parts) -> Parts:
        """The item side with what the user's history says of each item."""
        if not (self.recent and user.memory):
            return item
        interest = self.recent.attend(user.memory, item["query"])
        return _added(item, self.backbone.project("interest", interest.unsqueeze(-2)))

    def logits(self, user: UserSide, pairs: Parts, latent: Tensor | None = None) -> Tensor:
        """Equations 8 and 13: [slates, items, outputs]. The latent is l_u unless one is given."""
        parts = self.backbone.project("user", user.fields)
        if self.user_path:
            flat = user.flat
            latent = self.user_path.user_latent(flat) if latent is None else latent
            decoded = self.user_path.decode(latent, flat).unsqueeze(-2)
            parts = _added(parts, self.backbone.project("slate", decoded))
        logits: Tensor = self.backbone(_added(pairs, parts))
        return logits

    def forward(
        self, user: Tensor, recent: Tensor, recent_outcomes: Tensor, item: Tensor
    ) -> Tensor:
        """item [slates, items, slots] -> logits [slates, items, outputs]"""
        user_side = self.user_side(user, recent, recent_outcomes)
        item_side = self.item_side(self.item_embedding(item))
        return self.logits(user_side, self.pair_side(user_side, item_side))


def _added(first: Parts, second: Parts) -> Parts:
    return first | second | {key: first[key] + second[key] for key in first if key in second}
