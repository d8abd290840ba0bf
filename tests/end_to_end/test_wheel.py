"""The wheel holds all that an installed slaterank needs."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from slaterank.project.formats import FOLDERS, IGNORE_LISTS
from slaterank.project.scaffold import FILES

pytestmark = pytest.mark.slow


def files(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in found if path.is_file()}


def requirements(checkout, *extras):
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *(project["optional-dependencies"][e] for e in extras)]
    return {canonicalize_name(r.name): r for lines in lists for r in map(Requirement, lines)}


def test_the_wheel_is_the_package_and_the_files_of_a_project(checkout, installed):
    project = {"params.yaml", *FILES, *IGNORE_LISTS}
    project |= {f"{folder}/{name}" for folder in FOLDERS for name in files(checkout / folder)}
    packed = {f"project/templates/project/{name}" for name in project}
    assert files(installed / "slaterank") == files(checkout / "model" / "slaterank") | packed


def test_the_code_imports_only_declared_dependencies(checkout):
    graph = grimp.build_graph("slaterank", include_external_packages=True, cache_dir=None)
    imported = {name.split(".")[0] for name in graph.modules} - sys.stdlib_module_names
    declared = requirements(checkout, "spark").keys() | {"slaterank"}
    providers = packages_distributions()
    assert {
        name
        for name in imported
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    } == set()


def test_every_dependency_is_pinned_within_its_range(checkout):
    text = (checkout / "constraints.txt").read_text()
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text))
    for name, requirement in requirements(checkout, "spark", "dev").items():
        assert name in pins, f"{name}: run `make pins`"
        assert pins[name] in requirement.specifier
    assert "/" not in text
