"""The backbones of equations 8 and 13.

Fields come in groups that change at different rates: `user` and `slate` once per request, `item`
once per item, and `pair` for each candidate. A backbone says what it needs of one group alone
(`project`); those parts are added up by name and finished by `forward`. So the same code computes
the user side once per slate in training, and lets serving keep the item side in memory.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from slaterank.errors import SlaterankError
from slaterank.nn.layers import HeavyLinear, upper_layers

Parts = dict[str, Tensor]


@dataclass(frozen=True)
class Shape:
    groups: Mapping[str, int]  # the number of fields in each group
    dim: int
    hidden: Sequence[int]
    outputs: Sequence[int]  # the number of logits of each task


class Backbone(nn.Module):
    def project(self, group: str, fields: Tensor) -> Parts:
        """fields [slates, items or 1, fields, dim] -> parts [slates, items or 1, width]"""
        raise NotImplementedError

    def forward(self, parts: Parts) -> Tensor:
        """The sums of all groups' parts -> logits [slates, items, outputs]"""
        raise NotImplementedError


class SharedLinear(nn.Module):
    """A linear layer over all fields, computed one group's share at a time."""

    def __init__(self, shape: Shape, width: int, layer: type[nn.Linear] = nn.Linear) -> None:
        super().__init__()
        self.shares = nn.ModuleDict(
            {
                group: layer(fields * shape.dim, width, bias=group == "user")
                for group, fields in shape.groups.items()
            }
        )

    def forward(self, group: str, fields: Tensor) -> Tensor:
        share: Tensor = self.shares[group](fields.flatten(-2))
        return share


class FM(Backbone):
    """A factorization machine. Each output weighs the dimensions of the pairwise products."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.linear = SharedLinear(shape, sum(shape.outputs))
        start = 1 / sum(shape.groups.values())  # or the products of many fields drown all else
        self.pairs = nn.Parameter(torch.full((shape.dim, sum(shape.outputs)), start))

    def project(self, group: str, fields: Tensor) -> Parts:
        flat, pairs = fields.flatten(-2), self.pairs.expand(fields.shape[-2], -1, -1)
        own_products = (flat * flat) @ pairs.flatten(0, 1)
        return {"sum": fields.sum(-2), "linear": self.linear(group, fields) - own_products}

    def forward(self, parts: Parts) -> Tensor:
        return parts["linear"] + (parts["sum"] * parts["sum"]) @ self.pairs


class Deep(Backbone):
    """The perceptron that Wide&Deep, NCF, DeepFM and DCN-V2 each put something beside."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.first = SharedLinear(shape, shape.hidden[0], HeavyLinear)
        self.upper = upper_layers(shape.hidden)
        self.upper.append(HeavyLinear(shape.hidden[-1], sum(shape.outputs)))

    def project(self, group: str, fields: Tensor) -> Parts:
        return {"hidden": self.first(group, fields)}

    def forward(self, parts: Parts) -> Tensor:
        logits: Tensor = self.upper(parts["hidden"]).float()
        return logits


class WideDeep(Deep):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.wide = SharedLinear(shape, sum(shape.outputs))

    def project(self, group: str, fields: Tensor) -> Parts:
        return super().project(group, fields) | {"wide": self.wide(group, fields)}

    def forward(self, parts: Parts) -> Tensor:
        return super().forward(parts) + parts["wide"]


class NCF(Deep):
    """Neural collaborative filtering: beside the perceptron, the product of the two ids.

    The slate's field joins the user's. A product of all the fields overfits.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.product = nn.Parameter(torch.ones(shape.dim, sum(shape.outputs)))

    def project(self, group: str, fields: Tensor) -> Parts:
        side = {"user": "user", "slate": "user", "item": "item"}.get(group)
        return super().project(group, fields) | ({side: fields[..., 0, :]} if side else {})

    def forward(self, parts: Parts) -> Tensor:
        return super().forward(parts) + (parts["user"] * parts["item"]) @ self.product


class DeepFM(Deep):
    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.fm = FM(shape)

    def project(self, group: str, fields: Tensor) -> Parts:
        return super().project(group, fields) | self.fm.project(group, fields)

    def forward(self, parts: Parts) -> Tensor:
        logits: Tensor = super().forward(parts) + self.fm(parts)
        return logits


class DCNv2(Deep):
    """Two low-rank cross layers beside the perceptron."""

    RANK = 32

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.groups = list(shape.groups)
        width = sum(shape.groups.values()) * shape.dim
        self.first_down = SharedLinear(shape, self.RANK)
        self.second_down = nn.Linear(width, self.RANK, bias=False)
        self.first_up, self.second_up = nn.Linear(self.RANK, width), nn.Linear(self.RANK, width)
        self.output = nn.Linear(width, sum(shape.outputs), bias=False)

    def project(self, group: str, fields: Tensor) -> Parts:
        cross = {group: fields.flatten(-2), "down": self.first_down(group, fields)}
        return super().project(group, fields) | cross

    def forward(self, parts: Parts) -> Tensor:
        rows = parts["down"].shape[:-1]
        inputs = torch.cat([parts[group].expand(*rows, -1) for group in self.groups], -1)
        crossed = inputs * self.first_up(parts["down"]) + inputs
        crossed = inputs * self.second_up(self.second_down(crossed)) + crossed
        logits: Tensor = super().forward(parts) + self.output(crossed)
        return logits


class MMoE(Backbone):
    """A multi-gate mixture of experts: each task mixes the same experts, then has a tower.

    Experts have all but the last of the `hidden` widths, and towers have the last.
    """

    SHARED, OWN = 3, 0  # experts for all tasks, and for each

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths, tasks = shape.hidden[:-1] or shape.hidden, len(shape.outputs)
        count = self.SHARED + self.OWN * tasks
        self.firsts = nn.ModuleList(
            SharedLinear(shape, widths[0], HeavyLinear) for _ in range(count)
        )
        self.experts = nn.ModuleList(upper_layers(widths) for _ in range(count))
        self.gates = SharedLinear(shape, tasks * (self.SHARED + self.OWN))
        self.towers = nn.ModuleList(
            nn.Sequential(HeavyLinear(widths[-1], top), nn.ReLU(), HeavyLinear(top, outputs))
            for top, outputs in ((shape.hidden[-1], outputs) for outputs in shape.outputs)
        )

    def project(self, group: str, fields: Tensor) -> Parts:
        parts = {f"expert_{n}": first(group, fields) for n, first in enumerate(self.firsts)}
        return parts | {"gates": self.gates(group, fields)}

    def forward(self, parts: Parts) -> Tensor:
        experts = [expert(parts[f"expert_{n}"]) for n, expert in enumerate(self.experts)]
        gates = parts["gates"].chunk(len(self.towers), -1)
        logits = []
        for task, (gate, tower) in enumerate(zip(gates, self.towers, strict=True)):
            own = self.SHARED + task * self.OWN
            chosen = experts[: self.SHARED] + experts[own : own + self.OWN]
            shares = gate.softmax(-1).to(experts[0].dtype).split(1, -1)
            first, *others = (s * expert for s, expert in zip(shares, chosen, strict=True))
            logits.append(tower(sum(others, first)))
        return torch.cat(logits, -1).float()


class PLE(MMoE):
    """Progressive layered extraction with one level: each task also has an expert of its own."""

    SHARED, OWN = 1, 1


BACKBONES: dict[str, type[Backbone]] = {
    "fm": FM,
    "wide_deep": WideDeep,
    "ncf": NCF,
    "deepfm": DeepFM,
    "dcn_v2": DCNv2,
    "mmoe": MMoE,
    "ple": PLE,
}


def backbone_named(name: str) -> type[Backbone]:
    """One of `BACKBONES`, or a team's own by its import path."""
    try:
        found = BACKBONES.get(name) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SlaterankError(
            f"`{name}` is no backbone ({error}): choose from {', '.join(BACKBONES)}, "
            "or name your own as module:Class."
        ) from None
    if not (isinstance(found, type) and issubclass(found, Backbone)):
        raise SlaterankError(f"`{name}` is no backbone: derive it from `{__name__}.Backbone`.")
    return found
