"""The report in a few sentences. A verdict holds over a whole interval, or says it cannot tell."""

from typing import Literal, NamedTuple

from slaterank.evaluation import numbers
from slaterank.evaluation.drift import Drift
from slaterank.evaluation.intervals import CHANCE, ENOUGH_USERS, Interval
from slaterank.evaluation.records import Sensitivity
from slaterank.evaluation.scores import TaskScores
from slaterank.evaluation.standings import Standing

CALIBRATION_TOLERANCE = 0.1
LEAST_SLATE_GAIN = 0.001  # relative
TOO_FEW = f"it takes {ENOUGH_USERS} users with each outcome"

Tone = Literal["good", "unsure", "watch", "bad"]


class Finding(NamedTuple):
    tone: Tone
    subject: str
    text: str


def accuracy(name: str, scores: TaskScores) -> Finding:
    own, lead, is_auc = scores.accuracy, scores.lead, scores.main == "auc"
    if not lead.bounded:
        return Finding("unsure", name, f"The test rows are too few to judge the model: {TOO_FEW}.")
    model = f"model's {scores.main.upper()} of {numbers.fixed(own.value)}"
    plain = f"the plain baseline's {numbers.fixed(scores.plain[scores.main])} (lead: {lead.span})"
    if is_auc and own.high < CHANCE:
        return Finding("bad", name, f"The {model} ({own.span}) is worse than chance.")
    if lead.high < 0:
        return Finding("bad", name, f"The {model} is worse than {plain}.")
    if is_auc and own.low <= CHANCE:
        return Finding("unsure", name, f"The {model} ({own.span}) may be chance.")
    if lead.low <= 0:
        return Finding("unsure", name, f"The {model} may be no better than {plain}.")
    return Finding("good", name, f"The {model} beats {plain}.")


def against(task: str, rival: str, standing: Standing | None, share: float = 1) -> Finding:
    """Ahead is ahead in one measure and behind in none. The rival had a `share` of the rows."""
    leads = [lead for lead in standing.leads if lead.lead.bounded] if standing else []
    if not leads:
        text = f"The rows are too few to hold the model against {rival}: {TOO_FEW}."
        return Finding("unsure", task, text)
    evidence = "; ".join(
        f"{metric} {numbers.fixed(own)} against {numbers.fixed(theirs)} (lead: {lead.span})"
        for metric, own, theirs, lead in leads
    )
    ahead, behind = any(x.lead.low > 0 for x in leads), any(x.lead.high < 0 for x in leads)
    if behind:
        verb = "wins one measure and loses the other to" if ahead else "loses to"
        return Finding("watch" if ahead else "bad", task, f"The model {verb} {rival}: {evidence}.")
    if not ahead:
        return Finding("unsure", task, f"The model and {rival} may be level: {evidence}.")
    if share < 1:
        text = f"The model beats {rival}, which had only {share:.0%} of the rows: {evidence}."
        return Finding("unsure", task, text)
    return Finding("good", task, f"The model beats {rival}: {evidence}.")


def calibration(name: str, ratio: Interval) -> Finding:
    if not ratio.bounded:
        text = f"The test rows are too few to judge the predicted mean of {name}."
        return Finding("unsure", "Calibration", text)
    least, most = 1 - CALIBRATION_TOLERANCE, 1 + CALIBRATION_TOLERANCE
    text = (
        f"The predicted mean of {name} is {ratio.value:.2f} times the observed one "
        f"({ratio.low:.2f} to {ratio.high:.2f})"
    )
    if least <= ratio.low and ratio.high <= most:
        return Finding("good", "Calibration", f"{text}.")
    if ratio.high < least or ratio.low > most:
        return Finding("watch", "Calibration", f"{text}.")
    text += f": it may or may not be within {CALIBRATION_TOLERANCE:.0%}."
    return Finding("unsure", "Calibration", text)


def slate_path(sensitivity: Sensitivity) -> Finding:
    lead = sensitivity.lead
    if not lead.bounded:
        text = f"The test rows are too few to show whether slates matter: {TOO_FEW}."
        return Finding("unsure", "Slates", text)
    evidence = f"(lead of the right one: {lead.span})"
    if lead.high <= LEAST_SLATE_GAIN * abs(sensitivity.own_slate_score):
        text = f"The network predicts about as well from the wrong slate {evidence}."
        return Finding("watch", "Slates", text)
    if lead.low > 0:
        text = f"The network has learnt from slates: the wrong one predicts worse {evidence}."
        return Finding("good", "Slates", text)
    return Finding("unsure", "Slates", f"The wrong slate may predict just as well {evidence}.")


def drift(found: Drift) -> Finding:
    def names(*sizes: str) -> str:
        return ", ".join(shift.name for shift in found.shifts if shift.size in sizes)

    if moved := names("moderate", "large"):
        return Finding("watch", "Drift", f"Moved since the training period: {moved}.")
    if open_ := names("unsure"):
        return Finding("unsure", "Drift", f"May or may not have moved since training: {open_}.")
    return Finding("good", "Drift", "No attribute or outcome has moved much since training.")
