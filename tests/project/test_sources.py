"""Each stage watches the code that it runs, and no other."""

import re

import pytest
from dvc.repo import Repo

from slaterank.pipeline.stages import Stage
from slaterank.project.presets import ROOT_PROJECT
from slaterank.project.wiring.sources import PACKAGE, sources


def files(paths):
    found = (file for path in paths for file in [PACKAGE / path, *(PACKAGE / path).rglob("*")])
    return {file.relative_to(PACKAGE).as_posix() for file in found if file.is_file()}


def watchers(file):
    return [stage for stage in Stage if file in files(sources(stage))]


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("simulation/world.py", ["ingest"]),
        ("store/offline.py", ["dataset"]),
        ("nn/backbones.py", ["tune", "train", "evaluate"]),
        ("evaluation/pages/report.py", ["evaluate"]),
        ("serving/torchserve/archive.py", ["package"]),
        ("config/__init__.py", list(Stage)),
        ("cli/main.py", []),
    ],
)
def test_a_file_is_watched_by_the_stages_that_run_it(file, stages):
    assert watchers(file) == stages


def test_dvc_sees_exactly_those_files(make_project):
    root = make_project(until=None).root
    with Repo(str(root)) as repo:
        assert [stage.name for stage in repo.index.stages] == ["links", "watch", *Stage]
        for stage in (stage for stage in repo.index.stages if stage.name in list(Stage)):
            path = f".slaterank/code/{stage.name}"
            [link] = [entry for entry in stage.deps if entry.def_path == path]
            seen = repo.dvcignore.find(link.fs, link.fs_path)
            names = {file.removeprefix(f"{link.fs_path}/") for file in seen}
            assert names == files(sources(stage.name))


def test_no_data_file_is_left_unwatched():
    data = {file for file in files(["."]) if not file.endswith((".py", ".pyc", "py.typed"))}
    for_init = files(["project/templates"])
    assert data - for_init - files(path for stage in Stage for path in sources(stage)) == set()


def test_the_stores_that_feast_loads_by_name_are_watched():
    settings = (ROOT_PROJECT / "feature_repo" / "feature_store.yaml").read_text()
    modules = re.findall(r"type: slaterank\.(\S+)\.\w+", settings)
    assert len(modules) == 2
    assert {name.replace(".", "/") + ".py" for name in modules} <= files(sources(Stage.DATASET))
