"""The page of data checks, with examples of each failure."""

from pathlib import Path

from slaterank.evaluation.data_records import Check
from slaterank.evaluation.pages import write_page


def write_checks_page(checks: list[Check], path: Path) -> None:
    write_page("checks.html", path, checks=checks)
