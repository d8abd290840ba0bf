"""The deploy gate: two models on the same held-out slates, in every task and in the score."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slaterank.errors import SlaterankError
from slaterank.evaluation import numbers
from slaterank.evaluation.intervals import CHANCE, Accuracy, accuracy, concordance
from slaterank.folder import Project
from slaterank.metrics import Array
from slaterank.ranking.model import Predicted, SavedModel
from slaterank.serving.held_out import HeldOut

LEAST_USERS = 2  # a rough interval is enough to refuse on
MOST_ERROR = 2  # times the live model's
NOT_FINITE = "some of its predictions are not finite"
MOST_SHIFT = 0.25  # of the twin's mean prediction: how much further from the outcomes it may lie
MOST_CHANGE = 1  # times the spread of the twin's predictions, or the mean outcome if that is more


class WorseModelError(SlaterankError):
    """The gate judged the model, and refuses it."""

    def __init__(self, *reasons: object) -> None:
        listed = "; ".join(map(str, reasons))
        super().__init__(f"The new model is clearly worse ({listed}); `--force` deploys it anyway.")


class Comparison(NamedTuple):
    subject: str  # a task, or "the score's"
    of: Accuracy  # with the live model as the rival

    def clearly_worse(self, tolerance: float) -> bool:
        """An error that explodes for one user widens its own interval, so it needs none."""
        new, live, lead = self.of.own.value, self.of.rival.value, self.of.lead.interval(LEAST_USERS)
        exploded = self.of.metric == "MAE" and new > MOST_ERROR * live
        return -lead.value > tolerance * live and (lead.high < 0 or exploded)

    def __str__(self) -> str:
        new, live = (numbers.fixed(estimate.value) for estimate in (self.of.own, self.of.rival))
        doubt = "" if self.of.lead.interval().bounded else ", on few outcomes"
        return f"{self.subject} {self.of.metric} {new} against the live {live}{doubt}"


def pass_gate(
    project: Project,
    live: SavedModel,
    new: SavedModel,
    tolerance: float,
    shipped: SavedModel | None = None,
) -> str:
    """Say how the new twin compares with the live one, and hold what is `shipped` to the former.

    Raises `WorseModelError` if it is refused, and a plain `SlaterankError` if it cannot be judged.
    """
    held = HeldOut.load(project, live.seen, new.seen)
    if untested := [task for task in new.tasks if task not in held.tasks_of(new)]:
        raise SlaterankError(
            f"artifacts/dataset has no outcomes for the new model's task `{untested[0]}`: "
            "run `dvc repro` with that task, or deploy with `--force`."
        )
    after, users = held.predict(new), held.users()
    if not _is_finite(after):
        raise WorseModelError(NOT_FINITE)
    before = Predicted(*(np.nan_to_num(x, posinf=0, neginf=0) for x in held.predict(live)))

    def tasks() -> Iterator[Comparison]:
        for task in (task for task in new.tasks if task in held.tasks_of(live)):
            outcomes, binary = held.outcomes(task), held.schema.tasks[task].kind == "binary"
            seen = np.isfinite(outcomes)
            own = after.predictions[seen, new.tasks.index(task)]
            rival = before.predictions[seen, live.tasks.index(task)]
            yield Comparison(task, accuracy(binary, outcomes[seen], own, rival, users[seen]))

    worth = _worth(held, new if any(new.score_weights.values()) else live)
    whole = held.are_tested()
    merged = (concordance(worth, model.scores[whole], users[whole]) for model in (after, before))
    comparisons = [*tasks(), Comparison("the score's", Accuracy("concordance", *merged))]
    reasons = [str(found) for found in comparisons if found.clearly_worse(tolerance)]
    as_before = concordance(_worth(held, live), after.scores[whole], users[whole])
    if as_before.interval(LEAST_USERS).high < CHANCE:
        reasons.append(
            f"by the live model's score weights it ranks below chance, at {as_before.value:.4f}, "
            "as if a `score_weight` had changed its sign"
        )
    if shipped and shipped.has_twin:
        reasons += _strays(held, shipped, after)
    if reasons:
        raise WorseModelError(*reasons)
    listed = "; ".join(map(str, comparisons))
    return f"The new model passes on {len(held.slates):,} held-out slates: {listed}."


def _strays(held: HeldOut, shipped: SavedModel, twin: Predicted) -> Iterator[str]:
    """It has learnt these rows, so they cannot judge it. But they show how far it has moved."""
    found = held.predict(shipped)
    if not _is_finite(found):
        yield NOT_FINITE
        return
    for task, own, before in zip(
        shipped.tasks, found.predictions.T, twin.predictions.T, strict=True
    ):
        outcomes = held.outcomes(task)
        if not (seen := np.isfinite(outcomes)).any():
            continue
        own, before, observed = own[seen], before[seen], outcomes[seen].mean()
        change, size = own - before, np.abs(before).mean()
        luck = 3 * max(outcomes[seen].std(), np.sqrt(size).clip(max=1)) / np.sqrt(len(own))
        if abs(own.mean() - observed) > abs(before.mean() - observed) + MOST_SHIFT * size + luck:
            means = f"from {before.mean():.3g} to {own.mean():.3g}"
            yield f"the test rows have moved its mean {task} {means}"
        elif change.std() > MOST_CHANGE * max(before.std(), abs(observed), MOST_SHIFT * size):
            yield f"the test rows have changed its {task} by {change.std():.3g} for a typical item"


def _is_finite(found: Predicted) -> bool:
    return all(np.isfinite(values).all() for values in (found.scores, found.predictions))


def _worth(held: HeldOut, model: SavedModel) -> Array:
    """[test rows]: the outcomes, merged as the model merges its predictions."""
    worth = np.zeros(len(held.rows))
    for task in held.tasks_of(model):
        worth += model.score_weights[task] * np.nan_to_num(held.outcomes(task))
    return np.asarray(worth[held.are_tested()])
