"""The page of data checks, with examples of each failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slaterank.errors import SlaterankError
from slaterank.evaluation.pages.writing import write_page
from slaterank.folder import Project
from slaterank.ingest.checks.problems import DataError
from slaterank.ingest.checks.records import Check


def write_checks_page(checks: list[Check], path: Path) -> None:
    write_page("checks.html", path, checks=checks)


@contextmanager
def failures_on_page(project: Project) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        page = project.reports / "checks.html"
        write_checks_page(error.checks, page)
        where = page.relative_to(project.root)
        shown = any(check.examples for check in error.checks)
        raise SlaterankError(str(error) + f"\nSee {where} for examples." * shown) from None
