import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def installed(checkout, tmp_path_factory):
    """A folder with the built wheel unpacked in it, as an installer would leave it."""
    folder = tmp_path_factory.mktemp("installed")
    [wheel] = WheelBuilder(str(checkout)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder
