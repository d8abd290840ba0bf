"""Slate-aware ranking: training sees the whole slate that was shown, serving does not."""

from typing import TYPE_CHECKING

from slaterank.errors import SlaterankError

if TYPE_CHECKING:
    from slaterank.ranking.ranker import Ranker

__all__ = ["Ranker", "SlaterankError"]


def __getattr__(name: str) -> type[Ranker]:
    """Import `Ranker` on first use, so that the command line starts without numerical libraries."""
    if name == "Ranker":
        from slaterank.ranking.ranker import Ranker

        return Ranker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
