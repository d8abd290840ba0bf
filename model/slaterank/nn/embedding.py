"""From the codes and floats of a side to its fields, which all have one width."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from slaterank.features.layout import SideLayout

INITIAL_SCALE = 0.02
NOISE_VECTORS = 4096
FLOAT_SCALE = 0.1


class Table(nn.Module):
    """Embeddings whose gradient is never a tensor of the table's size. Row 0 pads, and stays zero.

    In training, each lookup is a leaf of the graph, and the optimizer collects the leaves.
    """

    def __init__(self, rows: int, dim: int, noise: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(rows, dim) * INITIAL_SCALE, requires_grad=False)
        self.weight[0] = 0
        # Picking from a stock is much cheaper than drawing fresh numbers in every step.
        self.noise = nn.Buffer(torch.randn(NOISE_VECTORS, dim) * noise, persistent=False)
        self.squares = nn.Buffer(torch.zeros(rows))  # of each row's gradients, for the optimizer
        self.lookups: list[tuple[Tensor, Tensor]] = []

    def forward(self, codes: Tensor, noisy: bool = False) -> Tensor:
        """codes [..., bags, bag] -> the sum of each bag's rows [..., bags, dim]

        If `noisy`, training disturbs the first bag's vector.
        """
        vectors = functional.embedding(codes, self.weight)
        vectors = vectors.sum(-2) if codes.shape[-1] > 1 else vectors.squeeze(-2)
        if self.training and torch.is_grad_enabled():
            if noisy:
                drawn = torch.randint(NOISE_VECTORS, codes.shape[:-2], device=codes.device)
                vectors.select(-2, 0).add_(functional.embedding(drawn, self.noise))
            self.lookups.append((codes, vectors.requires_grad_()))
        return vectors

    def take_lookups(self) -> list[tuple[Tensor, Tensor]]:
        """The codes and the vectors of each lookup since the last call."""
        taken, self.lookups = self.lookups, []
        return taken


class FieldEmbedding(nn.Module):
    """Equations 6 and 7. Neighbouring fields of one width share a lookup."""

    def __init__(self, side: SideLayout, dim: int, id_noise: float) -> None:
        super().__init__()
        self.id_rows = side.id_rows
        self.table = Table(side.rows, dim, id_noise)
        self.noisy, self.unknown = id_noise > 0, side.unknown
        self.runs = [(len(list(run)), width) for width, run in groupby(side.widths)]

    def forward(self, codes: Tensor, others: Sequence[Tensor] = ()) -> Tensor:
        """codes [..., slots] -> [..., fields, dim], with the `others` after them.

        A list's vector is the mean of its values.
        """
        sizes = [fields * width for fields, width in self.runs]
        runs = codes.split(sizes, -1) if sizes else ()
        found: list[Tensor] = []
        for run, (fields, width) in zip(runs, self.runs, strict=True):
            bags = run.unflatten(-1, (fields, width))
            vectors = self.table(bags, noisy=self.noisy and not found)
            found.append(vectors / (bags > 0).sum(-1, keepdim=True) if width > 1 else vectors)
        found += others
        return torch.cat(found, -2) if len(found) > 1 else found[0]

    def embedded(self, fields: Tensor) -> Tensor:
        """The sum of those fields that come from the table: [..., fields, dim] -> [..., dim]"""
        return fields[..., : len(self.unknown), :].sum(-2)

    @torch.no_grad()
    def fill_untrained(self) -> None:
        """A value that training has not met yet is as an unknown one, and later starts from it."""
        weight, untrained = self.table.weight, self.table.squares == 0
        for unknown, end in pairwise([*self.unknown, len(weight)]):
            weight[unknown:end][untrained[unknown:end]] = weight[unknown].clone()


class FloatEmbedding(nn.Module):
    """Fields of the same width from floats: one for each vector, and a few for all the numbers."""

    def __init__(self, side: SideLayout, dim: int, more: int = 0, complete: int = 0) -> None:
        """Beside the side's own numbers there are `more`, and some that are never missing."""
        super().__init__()
        self.dim, self.places = dim, [span.place for span in side.of("vector")]
        self.first_number, self.flags = side.compared, side.numbers + more
        self.vectors = nn.ModuleList(nn.Linear(s.size, dim, bias=False) for s in side.of("vector"))
        count = self.flags + complete
        self.inputs, shared = count + 2 * self.flags, math.ceil(math.sqrt(count) / 3)
        self.numbers = nn.Linear(self.inputs, shared * dim, bias=False) if count else None
        self.fields = len(self.places) + shared
        for layer in self.vectors:
            nn.init.normal_(layer.get_parameter("weight"), std=FLOAT_SCALE)
        if self.numbers:
            nn.init.normal_(self.numbers.weight, std=FLOAT_SCALE / math.sqrt(count))
            nn.init.zeros_(self.numbers.weight[:, count:])

    def prepared(self, floats: Tensor, complete: Tensor) -> Tensor:
        """All the numbers: [..., inputs]. One that may be missing has a flag, and its part above
        the median, since a price or a distance often matters differently on the two sides."""
        if not self.flags:
            return complete
        numbers = floats[..., self.first_number :]
        filled = known(numbers)
        return torch.cat([filled, complete, numbers.isnan().float(), filled.relu()], -1)

    def forward(self, floats: Tensor, numbers: Tensor) -> list[Tensor]:
        """floats [..., floats], and the `prepared` numbers -> pieces [..., some fields, dim]"""
        pieces = [
            layer(known(floats[..., place]))
            for layer, place in zip(self.vectors, self.places, strict=True)
        ]
        pieces += [self.numbers(numbers)] if self.numbers else []
        return [piece.unflatten(-1, (-1, self.dim)) for piece in pieces]


def known(floats: Tensor) -> Tensor:
    return floats.masked_fill(floats.isnan(), 0)
