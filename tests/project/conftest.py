"""Drafts are tested on logs that a test writes out, as `ingest` is."""

import pytest
from ruamel.yaml import YAML
from tests.ingest.conftest import csv, logs, shop

from slaterank.config import parse_params
from slaterank.pipeline import ingest
from slaterank.project.drafting.draft import draft

__all__ = ["csv", "logs", "shop"]


@pytest.fixture
def drafted(logs):
    """The draft's values. Only `asked` may be open, and `ingest` must take it as it stands."""

    def make(impressions="logs.csv", asked=(), **tables):
        result = draft(impressions, root=logs.project.root, **tables)
        assert [line.split("`")[1] for line in result.unresolved] == list(asked)
        values = YAML(typ="safe", pure=True).load(result.text)
        ingest.run(logs.project, parse_params(values))
        return values

    return make
