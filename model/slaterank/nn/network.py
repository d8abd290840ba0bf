"""The inference path: everything that serving runs, and nothing that needs the slate."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from slaterank.config.model import Model
from slaterank.features.layout import Layout
from slaterank.nn.backbones import Parts, Shape, backbone_named
from slaterank.nn.comparisons import Comparisons
from slaterank.nn.crosses import Crosses
from slaterank.nn.embedding import FieldEmbedding, FloatEmbedding
from slaterank.nn.heads import Heads, base_logits
from slaterank.nn.recent import Memory, RecentAttention
from slaterank.nn.sar import UserPath

AFFINITY = 0.25  # the first weight of the product of a user's embeddings and an item's


class Inputs(NamedTuple):
    user: Tensor  # [slates, codes]
    user_floats: Tensor  # [slates, floats]
    slate_crosses: Tensor  # [slates, crosses]
    recent: Tensor  # [slates, recent, 1 or 2]
    recent_outcomes: Tensor  # [slates, recent, tasks]
    item: Tensor  # [slates, items, codes]
    item_floats: Tensor  # [slates, items, floats]
    candidate: Tensor  # [slates, items, codes]
    candidate_floats: Tensor  # [slates, items, floats]
    crosses: Tensor  # [slates, items, crosses]


class UserSide(NamedTuple):
    fields: Tensor  # [slates, 1, fields, dim]
    floats: Tensor  # [slates, 1, floats]
    memory: Memory | None
    taste: Tensor  # [slates, 1, dim]: the sum of the fields that are embeddings

    @property
    def flat(self) -> Tensor:
        """The paper's e_u: [slates, 1, fields * dim]"""
        return self.fields.flatten(-2)


class Sides(NamedTuple):
    """What the served path and the slate path have in common, computed once."""

    user: UserSide
    item: Tensor  # [slates, items, fields, dim]
    pairs: Parts


class Network(nn.Module):
    def __init__(self, layout: Layout, model: Model) -> None:
        super().__init__()
        dim, self.layout = model.embedding_dim, layout
        self.comparisons = Comparisons(layout)
        self.crosses = Crosses(layout) if layout.crosses else None
        of_slate = self.crosses.of_slate if self.crosses else 0
        of_item = self.crosses.of_item if self.crosses else 0
        self.user_embedding = FieldEmbedding(layout.user, dim, model.embedding_noise)
        self.item_embedding = FieldEmbedding(layout.item, dim, model.embedding_noise)
        self.candidate_embedding = FieldEmbedding(layout.candidate, dim, 0)
        self.user_floats = FloatEmbedding(layout.user, dim, complete=of_slate)
        self.item_floats = FloatEmbedding(layout.item, dim)
        self.pair_floats = FloatEmbedding(layout.candidate, dim, self.comparisons.count, of_item)
        remembers = layout.recent > 0
        groups = {
            "user": len(layout.user.widths) + self.user_floats.fields + remembers,
            "item": len(layout.item.widths) + self.item_floats.fields,
            "pair": len(layout.candidate.widths) + self.pair_floats.fields + remembers,
            "slate": int(model.method in ("sar", "sar_plus")),
        }
        self.groups = {group: fields for group, fields in groups.items() if fields}
        self.user_width, self.item_width = groups["user"] * dim, groups["item"] * dim
        self.recent = RecentAttention(layout, self.item_width, dim) if remembers else None
        self.user_path = None
        if groups["slate"]:
            plus = model.method == "sar_plus"
            self.user_path = UserPath(self.user_width, model.latent_dim, dim, plus=plus)
        shape = Shape(self.groups, dim, model.hidden, layout.outputs)
        self.backbone = backbone_named(model.backbone)(shape)
        numbers = self.pair_floats.inputs
        self.direct = nn.Parameter(torch.zeros(numbers, sum(layout.outputs))) if numbers else None
        self.affinity = nn.Parameter(torch.full((sum(layout.outputs),), AFFINITY))
        self.base = nn.Parameter(base_logits(layout.outcomes), requires_grad=False)
        self.heads = Heads(layout.outcomes)

    def user_side(
        self, user: Tensor, floats: Tensor, crosses: Tensor, recent: Tensor, recent_outcomes: Tensor
    ) -> UserSide:
        floats, memory = floats.unsqueeze(1), None
        others = self.user_floats(floats, self.user_floats.prepared(floats, crosses.unsqueeze(1)))
        if self.recent:
            keys = self.item_embedding.table(recent)
            memory = self.recent.remember(keys, recent[..., 0] > 0, recent_outcomes)
            others.append(self.recent.summarize(memory).unsqueeze(-2))
        fields = self.user_embedding(user.unsqueeze(1), others)
        return UserSide(fields, floats, memory, self.user_embedding.embedded(fields))

    def item_fields(self, item: Tensor, floats: Tensor) -> Tensor:
        others = self.item_floats(floats, self.item_floats.prepared(floats, floats[..., :0]))
        fields: Tensor = self.item_embedding(item, others)
        return fields

    def item_side(self, fields: Tensor, floats: Tensor) -> Parts:
        """All that depends on the item alone. fields [slates, items, fields, dim]"""
        parts = self.backbone.project("item", fields)
        if self.recent:
            parts["query"] = self.recent.query(fields.flatten(-2))
        parts["traits"] = self.item_embedding.embedded(fields)
        return parts | {"compared": floats[..., : self.layout.item_traits]}

    def pair_numbers(self, user: Tensor, item: Parts, floats: Tensor, crosses: Tensor) -> Tensor:
        """From the user's floats and the candidates'. Nothing here is learnt."""
        if compared := self.comparisons(user, item["compared"], floats):
            floats = torch.cat([floats, *compared], -1)
        return self.pair_floats.prepared(floats, crosses)

    def pair_side(
        self, user: UserSide, item: Parts, candidate: Tensor, floats: Tensor, numbers: Tensor
    ) -> Parts:
        """The item side, with all that is known of each item only for this user and request."""
        if "pair" not in self.groups:
            return item
        others = self.pair_floats(floats, numbers)
        if self.recent and user.memory:
            others.append(self.recent.attend(user.memory, item["query"]).unsqueeze(-2))
        parts = self.backbone.project("pair", self.candidate_embedding(candidate, others))
        if self.direct is not None:
            parts["direct"] = numbers @ self.direct
        return _added(item, parts)

    def sides(self, inputs: Inputs) -> Sides:
        user, item = self.user_side(*inputs[:5]), self.item_fields(inputs.item, inputs.item_floats)
        parts = self.item_side(item, inputs.item_floats)
        candidate, floats, crosses = inputs[-3:]
        numbers = self.pair_numbers(user.floats, parts, floats, crosses)
        return Sides(user, item, self.pair_side(user, parts, candidate, floats, numbers))

    def logits(self, user: UserSide, pairs: Parts, latent: Tensor | None = None) -> Tensor:
        """Equations 8 and 13: [slates, items, outputs]. The latent is l_u unless one is given."""
        parts = self.backbone.project("user", user.fields)
        if self.user_path:
            flat = user.flat
            latent = self.user_path.user_latent(flat) if latent is None else latent
            decoded = self.user_path.decode(latent, flat).unsqueeze(-2)
            parts = _added(parts, self.backbone.project("slate", decoded))
        affinity = pairs["traits"] @ (user.taste.mT * self.affinity)
        logits: Tensor = self.backbone(_added(pairs, parts)) + affinity + self.base
        return logits + pairs["direct"] if "direct" in pairs else logits

    def forward(self, inputs: Inputs) -> Tensor:
        """-> logits [slates, items, outputs]"""
        user, _, pairs = self.sides(inputs)
        return self.logits(user, pairs)


def _added(first: Parts, second: Parts) -> Parts:
    return first | second | {key: first[key] + second[key] for key in first if key in second}
