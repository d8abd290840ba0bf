import torch

from slaterank.features.layout import CrossLayout, Layout, Outcome, SideLayout, Span
from slaterank.features.windows import RECENT
from slaterank.nn.crosses import Crosses


def test_one_showing_that_was_passed_over_is_no_taste():
    """Training mostly meets whole slates, whose mean vector is short."""
    side = SideLayout(2, 2, [1], [1], [Span("vector", 2)])
    click = Outcome("click", "binary", None, 1, mean=0.1, size=0.1, center=0, scale=0.2, levels=[])
    crosses = Crosses(Layout(side, side, side, None, 0, [click], CrossLayout([1], 0)))
    vector, slot = torch.tensor([[[1.0, 0]]]), torch.zeros(1, 1, 1, dtype=torch.int32)

    def likeness(clicked):
        past = torch.tensor([[[RECENT, 0.0, clicked]]])
        counters = torch.zeros(1, 1, 1, len(crosses.trends.shown))
        return crosses(past, slot, vector, slot, vector, counters)[1][
            ..., crosses.columns_of(None, slice(0, 2))
        ].max()

    assert likeness(0) < 0.1 < 0.5 < likeness(1)
