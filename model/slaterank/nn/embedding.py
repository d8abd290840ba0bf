"""One table for all the fields of a side."""

from itertools import groupby

import torch
from torch import Tensor, nn

from slaterank.features.layout import SideLayout

INITIAL_SCALE = 0.02
NOISE_VECTORS = 4096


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
        self.lookups: list[tuple[Tensor, Tensor]] = []

    def forward(self, codes: Tensor, noisy: bool = False) -> Tensor:
        """codes [..., bags, bag] -> the sum of each bag's rows [..., bags, dim]

        If `noisy`, training disturbs the first bag's vector.
        """
        vectors = _rows(self.weight, codes)
        vectors = vectors.sum(-2) if codes.shape[-1] > 1 else vectors.squeeze(-2)
        if self.training and torch.is_grad_enabled():
            if noisy:
                drawn = torch.randint(NOISE_VECTORS, codes.shape[:-2], device=codes.device)
                vectors.select(-2, 0).add_(_rows(self.noise, drawn))
            self.lookups.append((codes, vectors.requires_grad_()))
        return vectors

    def take_lookups(self) -> list[tuple[Tensor, Tensor]]:
        """The codes and the vectors of each lookup since the last call."""
        taken, self.lookups = self.lookups, []
        return taken


def _rows(matrix: Tensor, codes: Tensor) -> Tensor:
    """`functional.embedding`, by an operator that a replayed step can run with no extra copy."""
    return matrix.index_select(0, codes.flatten()).view(*codes.shape, matrix.shape[1])


class FieldEmbedding(nn.Module):
    """Equations 6 and 7. Neighbouring fields of one width share a lookup."""

    def __init__(self, side: SideLayout, dim: int, id_noise: float) -> None:
        super().__init__()
        self.id_rows = side.id_rows
        self.table = Table(side.rows, dim, id_noise)
        self.noisy = id_noise > 0
        self.runs = [(len(list(run)), width) for width, run in groupby(side.widths)]

    def forward(self, codes: Tensor) -> Tensor:
        """codes [..., slots] -> [..., fields, dim]. A list's vector is the mean of its values."""
        runs = codes.split([fields * width for fields, width in self.runs], -1)
        found: list[Tensor] = []
        for run, (fields, width) in zip(runs, self.runs, strict=True):
            bags = run.unflatten(-1, (fields, width))
            vectors = self.table(bags, noisy=self.noisy and not found)
            found.append(vectors / (bags > 0).sum(-1, keepdim=True) if width > 1 else vectors)
        return torch.cat(found, -2) if len(found) > 1 else found[0]
