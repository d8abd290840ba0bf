"""Whether an outcome is wanted, and so what it does to the score."""

import re
from pathlib import Path

from slaterank.config.schema import Task
from slaterank.project.drafting import words
from slaterank.project.drafting.decisions import Sheet


def sign_of(name: str) -> int:
    """1 for an outcome that is wanted, -1 for one that is not, 0 if its name does not tell."""
    parts = words.of(name)
    rest = [word for word in parts if not re.fullmatch(words.NEGATION, word)]

    def mentions(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in (*rest, "".join(rest)))

    wanted, unwanted, negated = mentions(words.WANTED), mentions(words.UNWANTED), rest != parts
    if wanted == unwanted or (unwanted and negated):  # `report_download`, `not_skipped`
        return 0
    return -1 if unwanted or negated else 1


def weigh_tasks(sheet: Sheet) -> None:
    """Only a wanted outcome keeps the default weight, which is positive. Those come first."""
    signs = {name: _sign(sheet, task) for name, task in sheet.tasks.items()}
    sheet.tasks = {name: sheet.tasks[name] for name in sorted(signs, key=lambda n: -signs[n])}
    for name, task in sheet.tasks.items():
        if task.empty == 0:
            sheet.remarks.append(f"`tasks.{name}.empty` is 0: the column is only ever yes or empty")
        if signs[name] > 0 and (not task.given or signs[task.given] >= 0):
            continue
        key, weight = f"`tasks.{name}.score_weight`", 0
        if signs[name] < 0 and task.kind == "binary":
            weight = -1
            sheet.remarks.append(f"{key} is -1: its name says that the outcome is unwanted")
        else:  # an amount has a unit and a sign of its own, as a refund of -20 has
            sheet.unresolved.append(
                f"Set {key} above 0 if more of it is better, or below 0 if it is worse: "
                "the files do not tell, so it is 0 and has no say in the ranking."
            )
        sheet.tasks[name] = task.model_copy(update={"score_weight": weight})
    if signs and max(signs.values()) < 0:
        sheet.unresolved.append("Put a wanted outcome first in `tasks`: all of these are unwanted.")


def _sign(sheet: Sheet, task: Task) -> int:
    if task.column.removeprefix("any_") == words.ANY_EVENT and "events" in sheet.patterns:
        return sign_of(Path(sheet.patterns["events"]).name)
    sign = sign_of(task.column)
    is_level = task.kind != "binary" or task.threshold is not None
    rated = any(re.fullmatch(words.RATING, word) for word in words.of(task.column))
    return (
        sign
        or int(bool(re.fullmatch(words.DURATION, "".join(words.of(task.column)))))
        or int(is_level and rated)
    )  # a high rating is wanted; to be rated may not be
