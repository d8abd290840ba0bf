"""One table and one lookup for all the fields of a side."""

import torch
from torch import Tensor, nn

from slaterank.nn.layout import SideLayout

INITIAL_SCALE = 0.02


class FieldEmbedding(nn.Module):
    """Equations 6 and 7. Gradients are sparse, so a step costs the same for any table size."""

    def __init__(self, side: SideLayout, dim: int) -> None:
        super().__init__()
        self.table = nn.Embedding(side.rows, dim, sparse=True)
        nn.init.normal_(self.table.weight, std=INITIAL_SCALE)
        self.has_lists = max(side.widths) > 1
        members = torch.eye(side.fields).repeat_interleave(torch.tensor(side.widths), dim=1)
        self.members = nn.Buffer(members, persistent=False)  # [fields, slots]

    def forward(self, codes: Tensor) -> Tensor:
        """codes [..., slots] -> [..., fields, dim]. A list's vector is the mean of its values."""
        vectors: Tensor = self.table(codes)
        if not self.has_lists:
            return vectors
        shares = self.members * (codes > 0).unsqueeze(-2)
        with torch.autocast(codes.device.type, enabled=False):
            return (shares / shares.sum(-1, keepdim=True)) @ vectors
