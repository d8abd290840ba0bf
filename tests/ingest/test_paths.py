"""A name that exists is never read as a glob."""

import pytest

from slaterank.errors import SlaterankError
from slaterank.ingest.files.paths import find_files


@pytest.fixture
def home(tmp_path):
    for shop in "shop[1]", "shop1":
        (tmp_path / shop / "logs").mkdir(parents=True)
        (tmp_path / shop / "logs" / "a.csv").touch()
    (tmp_path / "shop1" / "users.csv").touch()
    return tmp_path


@pytest.mark.parametrize("pattern", ["logs/a.csv", "logs", "logs/*.csv", "**/a.csv", "l*/[ab].csv"])
def test_a_folder_with_brackets_is_itself_and_not_its_neighbour(home, pattern):
    own = [home / "shop[1]" / "logs" / "a.csv"]
    assert find_files(home / "shop[1]", pattern) == own
    assert find_files(home, f"shop[1]/{pattern}") == own
    assert find_files(home / "shop1", f"{home}/shop[1]/{pattern}") == own


def test_a_missing_file_is_not_taken_from_the_neighbour(home):
    with pytest.raises(SlaterankError, match=r"No file matches shop\[1\]/users.csv"):
        find_files(home, "shop[1]/users.csv")


def test_brackets_that_name_no_folder_are_a_glob(home):
    assert find_files(home, "shop[0-9]/logs") == [home / "shop1" / "logs" / "a.csv"]
