"""What reading the data turns up: problems, all reported at once, and counts for the report."""

from dataclasses import dataclass, field
from pathlib import Path

from slaterank.errors import SlaterankError
from slaterank.folder import Project
from slaterank.ingest.checks.records import Check, Example, Note

EXAMPLES = 10
EXAMPLE_CHARACTERS = 60
ROWS_NAMED = 5


class DataError(SlaterankError):
    def __init__(self, checks: list[Check]) -> None:
        super().__init__("\n".join(check.problem for check in checks if not check.passed))
        self.checks = checks


@dataclass
class Findings:
    root: Path
    checks: list[Check] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def note(self, count: int, text: str) -> None:
        if count:
            self.notes.append(Note(count, text))

    def refuse(self, name: str, column: str, problem: str) -> None:
        if (check := Check(name, column, False, 1, problem)) not in self.checks:
            self.checks.append(check)

    def refuse_rows(
        self, name: str, column: str, trouble: str, failures: int, examples: list[Example]
    ) -> None:
        """`trouble` follows the first example's value, and ends with the remedy."""
        first = examples[0]
        rows = [str(e.row) for e in examples if e.file == first.file][:ROWS_NAMED]
        where = f"{'rows' if len(rows) > 1 else 'row'} {', '.join(rows)}"
        if failures > len(rows):
            where += f" and {failures - len(rows):,} more"
        subject = f"{first.file}, column `{column}`" if column else first.file
        value = repr(first.value) if first.value else "an empty cell"
        problem = f"{subject}, {where}: {value} {trouble}."
        self.checks.append(Check(name, column, False, failures, problem, examples))

    def example(self, path: Path, line: int, value: object) -> Example:
        text = "" if value is None else str(value)
        cut = text[:EXAMPLE_CHARACTERS] + "…" * (len(text) > EXAMPLE_CHARACTERS)
        return Example(self.file_name(path), line, cut)

    def file_name(self, path: Path) -> str:
        if path.is_relative_to(Project(self.root).state):  # unpacked under a random name
            return path.name
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def stop_if_failed(self) -> None:
        if any(check.stops and not check.passed for check in self.checks):
            raise DataError(self.checks)
