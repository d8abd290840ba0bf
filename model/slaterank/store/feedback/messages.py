"""Feedback as it travels in JSON."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated, Any

import msgspec

from slaterank import columns
from slaterank.config import limits
from slaterank.config.schema import Schema
from slaterank.features.appending import CLOCK_SLACK_US
from slaterank.features.messages import FeatureReader, RequestError, TooLargeError, decode
from slaterank.store.feedback.reports import Report, Row, change

_ID = msgspec.Meta(min_length=1, max_length=limits.MAX_ID_CHARACTERS)
_OUTCOME = msgspec.Meta(ge=-limits.MAX_OUTCOME, le=limits.MAX_OUTCOME)
Id = Annotated[str, _ID] | int
Outcomes = dict[str, Annotated[float, _OUTCOME] | bool | None]


class Shown(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    item_id: Id
    outcomes: Outcomes = {}
    candidate: dict[str, Any] = {}


class Slate(msgspec.Struct, forbid_unknown_fields=True):
    """A slate as it was shown, with whatever outcomes are known already."""

    slate_id: Id
    items: Annotated[list[Shown], msgspec.Meta(max_length=limits.MAX_SLATE_ITEMS)]
    user_id: Id | None = None
    session_id: Id | None = None
    time: datetime | None = None
    context: dict[str, Any] = {}
    receipt: Annotated[str, msgspec.Meta(max_length=limits.MAX_CELL_CHARACTERS)] | None = None


class Event(msgspec.Struct, forbid_unknown_fields=True):
    """Outcomes of one item of a slate, which may arrive before or after the slate."""

    slate_id: Id
    item_id: Id
    outcomes: Outcomes
    user_id: Id | None = None
    session_id: Id | None = None
    time: datetime | None = None


class ItemChange(msgspec.Struct, forbid_unknown_fields=True):
    """Attributes that are left out stay as they are, and null makes one unknown."""

    item_id: Id
    attributes: dict[str, Any] = {}
    retired: bool | None = None


class UserChange(msgspec.Struct, forbid_unknown_fields=True):
    user_id: Id
    attributes: dict[str, Any] = {}


class Feedback(msgspec.Struct, forbid_unknown_fields=True):
    slates: list[Slate] = []
    events: list[Event] = []
    items: list[ItemChange] = []
    users: list[UserChange] = []


class Acknowledgement(msgspec.Struct):
    """All that was received is on disk."""

    received: int
    new: int  # the rest were exact repeats
    applied: bool  # whether Redis has it too; if not, it follows unaided


_FEEDBACK = msgspec.json.Decoder(Feedback)


def parse_feedback(body: bytes | bytearray, schema: Schema, reader: FeatureReader) -> list[Report]:
    feedback, reports, characters = decode(body, _FEEDBACK), [], 0
    unset = {name: 0.0 for name, task in schema.tasks.items() if task.kind == "binary"}

    def outcomes(sent: Outcomes, where: str) -> dict[str, float]:
        return _labels(unset | sent, schema, where) if sent else unset

    for number, slate in enumerate(feedback.slates):
        where = f"slates[{number}]"
        report = _report(slate, where)
        report.context = reader.one("context", slate.context, f"{where}.") if slate.context else {}
        characters += len(slate.items) * len(msgspec.json.encode(report))
        if characters > limits.MAX_CONTEXT_CHARACTERS:
            raise TooLargeError(
                f"With `{where}`, the slates' ids and context, which training has with each item, "
                f"pass {limits.MAX_CONTEXT_CHARACTERS:,} characters; send fewer or shorter ones."
            )
        report.rows = [
            Row(
                _id(shown.item_id, where),
                position,
                outcomes(shown.outcomes, f"{where}.items[{position}]"),
                reader.one("candidate", shown.candidate, f"{where}.items[{position}].")
                if shown.candidate
                else {},
            )
            for position, shown in enumerate(slate.items)
        ]
        report.receipt = slate.receipt or ""
        reports += [report] * bool(report.rows)
    for number, event in enumerate(feedback.events):
        reports.append(report := _report(event, where := f"events[{number}]"))
        report.rows = [Row(_id(event.item_id, where), None, outcomes(event.outcomes, where))]
    return [*reports, *_changes(feedback, reader)]


def _changes(feedback: Feedback, reader: FeatureReader) -> Iterator[Report]:
    times = count(time.time_ns() // 1000)
    for number, user in enumerate(feedback.users):
        key = _entity(user.user_id, where := f"users[{number}]")
        yield change("~user", key, reader.one("user", user.attributes, f"{where}."), next(times))
    for number, item in enumerate(feedback.items):
        key = _entity(item.item_id, where := f"items[{number}]")
        if item.attributes or item.retired is None:
            yield change(
                "~item", key, reader.one("item", item.attributes, f"{where}."), next(times)
            )
        if item.retired is not None:
            yield change("~retired", key, {columns.RETIRED: item.retired}, next(times))


def _entity(given: str | int, where: str) -> str:
    if (text := _id(given, where)).startswith((columns.VISITOR, columns.GROUP)):
        raise RequestError(f"The id in `{where}` starts as only slaterank's own may; rename it.")
    return text


def _report(sent: Slate | Event, where: str) -> Report:
    slate, user, session = (
        "" if given is None else _id(given, where)
        for given in (sent.slate_id, sent.user_id, sent.session_id)
    )
    report = Report(slate, columns.user_key(user, session, slate), [])
    report.shows, report.time = isinstance(sent, Slate), micros(sent.time) if sent.time else None
    if not 0 <= (report.time or 0) <= time.time() * 1e6 + CLOCK_SLACK_US:
        raise RequestError(f"`{where}.time` lies in the future or before 1970; correct it.")
    return report


def micros(moment: datetime) -> int:
    """One with no offset is in UTC."""
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def _id(given: str | int, where: str) -> str:
    if len(text := str(given)) > limits.MAX_ID_CHARACTERS or "\0" in text:
        limit = f"{limits.MAX_ID_CHARACTERS:,}"
        raise RequestError(f"An id in `{where}` has over {limit} digits, or a NUL.")
    return text


def _labels(outcomes: Outcomes, schema: Schema, where: str) -> dict[str, float]:
    """A binary outcome that is left out has not happened yet. Any other is unknown."""
    for name, value in outcomes.items():
        if not (task := schema.tasks.get(name)):
            known = ", ".join(schema.tasks)
            raise RequestError(f"`{where}.outcomes.{name}` is not a task; known: {known}.")
        if task.kind == "binary" and value not in (0, 1, None):
            raise RequestError(f"`{where}.outcomes.{name}` is binary: send 0, 1, true or false.")
    return {name: float(value) for name, value in outcomes.items() if value is not None}
