"""`report.html`: what someone needs to know to decide whether to ship a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from slaterank.config import Params
from slaterank.evaluation import verdicts
from slaterank.evaluation.drift import Drift
from slaterank.evaluation.exposure import Exposure
from slaterank.evaluation.pages import report_charts, writing
from slaterank.evaluation.records import LOGGED, TREES, Rivals, SlateDiagnosis
from slaterank.evaluation.scores import TaskScores
from slaterank.evaluation.verdicts import Finding
from slaterank.evaluation.worth import Worth
from slaterank.ingest.checks.records import Check, DataSummary
from slaterank.training.records import Epoch, Settings, Trial


@dataclass(frozen=True)
class Report:
    params: Params
    summary: DataSummary
    checks: list[Check]
    tasks: dict[str, TaskScores]
    rivals: Rivals
    networks: int  # how many are averaged
    curve: list[Epoch]
    trials: list[Trial]
    settings: Settings  # what the tuner chose
    diagnosis: SlateDiagnosis | None
    exposure: dict[str, Exposure]
    drift: Drift
    worth: list[Worth]


def write_report(report: Report, path: Path) -> None:
    writing.write_page(
        "report.html",
        path,
        **vars(report),
        findings=list(findings(report)),
        trees=TREES,
        charts=report_charts,
        simulated=report.params.data.reader == "news",
    )


def findings(report: Report) -> Iterator[Finding]:
    """The page in a few sentences."""
    for name, scores in report.tasks.items():
        yield verdicts.against(name, TREES, scores.rivals.get(TREES), report.rivals.share)
    for name, scores in report.tasks.items():
        for rival, standing in scores.rivals.items():
            finding = verdicts.against(name, rival, standing)
            if rival not in (TREES, LOGGED) and finding.tone in ("watch", "bad"):
                yield finding
        yield verdicts.accuracy(name, scores)
    if all(weight == 0 for weight in report.params.score_weights.values()):
        yield Finding("bad", "Score", "Every task's score_weight is 0, so all items score alike.")
    for name, scores in report.tasks.items():
        if scores.ratio:
            yield verdicts.calibration(name, scores.ratio)
    if report.summary.longest_slate < 2:
        text = "Every slate holds one item, so there is no order to judge, and no neighbours."
        yield Finding("unsure", "Slates", text)
    elif report.diagnosis:
        yield verdicts.slate_path(report.diagnosis.sensitivity)
    if report.drift.shifts:
        yield verdicts.drift(report.drift)
    for check in report.checks:
        if not check.passed:
            yield Finding("watch", "Data check", check.problem)
