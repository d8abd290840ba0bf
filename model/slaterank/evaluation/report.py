"""`report.html`: what someone needs to know to decide whether to ship a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slaterank.config import Params
from slaterank.evaluation import pages, report_charts
from slaterank.evaluation.data_records import Check, DataSummary
from slaterank.evaluation.drift import Drift
from slaterank.evaluation.exposure import Exposure
from slaterank.evaluation.records import Epoch, Sensitivity, Settings, SlateDiagnosis, Trial
from slaterank.evaluation.scores import TaskScores

CALIBRATION_TOLERANCE = 0.1
LEAST_SLATE_GAIN = 0.001  # relative


@dataclass(frozen=True)
class Report:
    params: Params
    summary: DataSummary
    checks: list[Check]
    tasks: dict[str, TaskScores]
    curve: list[Epoch]
    trials: list[Trial]
    settings: Settings  # what the tuner chose
    diagnosis: SlateDiagnosis | None
    exposure: dict[str, Exposure]
    drift: Drift


class Finding(NamedTuple):
    tone: str  # "good", "watch" or "bad"
    subject: str
    text: str


def write_report(report: Report, path: Path) -> None:
    pages.write_page(
        "report.html",
        path,
        **vars(report),
        findings=list(findings(report)),
        charts=report_charts,
        simulated=report.params.data.reader == "news",
    )


def findings(report: Report) -> Iterator[Finding]:
    """The page in a few sentences."""
    for name, scores in report.tasks.items():
        yield _accuracy(name, scores)
    for name, scores in report.tasks.items():
        observed = scores.calibration.observed
        if observed.any() and observed.min() >= 0:  # a ratio says nothing of signed outcomes
            yield _calibration(name, scores.model["calibration"])
    if report.diagnosis:
        yield _slate_path(report.diagnosis.sensitivity)
    if report.drift.shifts:
        yield _drift(report.drift)


def _accuracy(name: str, scores: TaskScores) -> Finding:
    model, plain = (pages.fixed(of[scores.main]) for of in (scores.model, scores.plain))
    if model == pages.MISSING:
        return Finding("watch", name, "The test rows hold too few outcomes to score this task.")
    tone, verb = ("good", "beats") if scores.beats_plain else ("bad", "does not beat")
    text = f"The model's {scores.main.upper()} of {model} {verb} the plain baseline's {plain}."
    return Finding(tone, name, text)


def _calibration(name: str, ratio: float) -> Finding:
    tone = "good" if abs(ratio - 1) <= CALIBRATION_TOLERANCE else "watch"
    text = f"The predicted mean of {name} is {ratio:.2f} times the observed one."
    return Finding(tone, "Calibration", text)


def _slate_path(sensitivity: Sensitivity) -> Finding:
    own, other = sensitivity.own_slate_score, sensitivity.other_slate_score
    if own - other > LEAST_SLATE_GAIN * abs(own):
        text = "The network has learnt from slates: handed the wrong one, it predicts worse."
        return Finding("good", "Slates", text)
    text = "The network predicts about as well from the wrong slate, so neighbours matter little."
    return Finding("watch", "Slates", text)


def _drift(drift: Drift) -> Finding:
    if moved := [shift.name for shift in drift.shifts if shift.size != "small"]:
        return Finding("watch", "Drift", f"Moved since the training period: {', '.join(moved)}.")
    return Finding("good", "Drift", "No attribute or outcome has moved much since training.")
