"""The Feast entities, views and services, built from `params.yaml`."""

from pathlib import Path

from slaterank.config import load_params
from slaterank.store.feast_views import definitions

# `feast apply` finds definitions among a module's globals.
globals().update(definitions(load_params(Path(__file__).resolve().parents[1] / "params.yaml")))
