"""The source files that a stage runs, worked out from the package's imports."""

from functools import cache
from pathlib import Path

import grimp

import slaterank

PACKAGE = Path(slaterank.__file__).parent

# What no import statement shows: the files that a module opens, and the stores that Feast loads
# by their names in feature_store.yaml.
OPENS = {
    "ingest.files.values": "ingest/files/values.sql",
    "evaluation.pages.writing": "evaluation/pages/templates",
}
LOADS = {"store.repository": ("store.offline", "store.redis.feast_store")}


def sources(stage: str) -> list[Path]:
    """Paths within `PACKAGE`."""
    module = f"slaterank.pipeline.{stage}"
    reached = {module, *_imports().find_upstream_modules(module)} - {"slaterank"}
    names = {name.removeprefix("slaterank.") for name in reached}
    return sorted([*map(_file, names), *(Path(OPENS[name]) for name in names & OPENS.keys())])


def _file(module: str) -> Path:
    path = Path(*module.split("."))
    return path / "__init__.py" if (PACKAGE / path).is_dir() else path.with_suffix(".py")


@cache
def _imports() -> grimp.ImportGraph:
    graph = grimp.build_graph("slaterank", exclude_type_checking_imports=True, cache_dir=None)
    graph.remove_import(importer="slaterank", imported="slaterank.ranking.ranker")  # it is lazy
    for importer, modules in LOADS.items():
        for module in modules:
            graph.add_import(importer=f"slaterank.{importer}", imported=f"slaterank.{module}")
    return graph
