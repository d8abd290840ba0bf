"""Drafts are tested on logs that a test writes out, as `ingest` is."""

from tests.ingest.conftest import logs, shop

__all__ = ["logs", "shop"]
