"""Feedback as it travels in JSON."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from slaterank import columns
from slaterank.config import limits
from slaterank.config.schema import Schema
from slaterank.features.messages import FeatureReader, RequestError, TooLargeError, decode

_ID = msgspec.Meta(min_length=1, max_length=limits.MAX_ID_CHARACTERS, pattern=r"^[^\x00]*$")
_OUTCOME = msgspec.Meta(ge=-limits.MAX_OUTCOME, le=limits.MAX_OUTCOME)
Id = Annotated[str, _ID] | int
Outcomes = dict[str, Annotated[float, _OUTCOME] | bool | None]

CLOCK_SLACK = timedelta(minutes=5)  # how far a client's clock may run ahead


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


class Event(msgspec.Struct, forbid_unknown_fields=True):
    """Outcomes of one item of a slate, which may arrive before or after the slate."""

    slate_id: Id
    item_id: Id
    outcomes: Outcomes
    user_id: Id | None = None
    session_id: Id | None = None
    time: datetime | None = None


class Feedback(msgspec.Struct, forbid_unknown_fields=True):
    slates: list[Slate] = []
    events: list[Event] = []


class Receipt(msgspec.Struct):
    """All that was received is on disk."""

    received: int
    new: int  # the rest were exact repeats
    applied: bool  # whether Redis has it too; if not, it follows unaided


_FEEDBACK = msgspec.json.Decoder(Feedback)


def parse_feedback(body: bytes | bytearray, schema: Schema, reader: FeatureReader) -> pa.Table:
    """The body as feedback rows. The log gives the time of arrival to those that have none."""
    rows = list(_rows(decode(body, _FEEDBACK), schema, reader))
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _rows(feedback: Feedback, schema: Schema, reader: FeatureReader) -> Iterator[dict[str, Any]]:
    now, characters = datetime.now(UTC), 0
    for number, slate in enumerate(feedback.slates):
        where = f"slates[{number}]"
        shared = _keys(slate, now, where) | reader.one("context", slate.context)
        characters += len(slate.items) * len(msgspec.json.encode(shared))
        if characters > limits.MAX_CONTEXT_CHARACTERS:
            raise TooLargeError(
                f"With `{where}`, the slates' ids and context, which are stored with each item, "
                f"pass {limits.MAX_CONTEXT_CHARACTERS:,} characters; send fewer or shorter ones."
            )
        for position, shown in enumerate(slate.items):
            labels = reader.one("candidate", shown.candidate) | _labels(
                shown.outcomes, schema, f"{where}.items[{position}]"
            )
            yield {
                **shared,
                columns.ITEM: _id(shown.item_id, where),
                columns.POSITION: position,
                **labels,
            }
    for number, event in enumerate(feedback.events):
        where = f"events[{number}]"
        item = {columns.ITEM: _id(event.item_id, where), columns.POSITION: None}
        yield _keys(event, now, where) | item | _labels(event.outcomes, schema, where)


def _keys(report: Slate | Event, now: datetime, where: str) -> dict[str, Any]:
    if time := report.time:
        time = time if time.tzinfo else time.replace(tzinfo=UTC)
        if not 0 <= time.timestamp() <= (now + CLOCK_SLACK).timestamp():
            raise RequestError(f"`{where}.time` lies in the future or before 1970; correct it.")
        time = time.astimezone(UTC)
    slate, user, session = (
        "" if given is None else _id(given, where)
        for given in (report.slate_id, report.user_id, report.session_id)
    )
    ids = {columns.SLATE: slate, columns.USER: columns.user_key(user, session, slate)}
    return ids | dict.fromkeys((columns.SHOWN_AT, columns.KNOWN_AT), time)


def _id(given: str | int, where: str) -> str:
    if len(text := str(given)) > limits.MAX_ID_CHARACTERS:
        raise RequestError(f"An id in `{where}` has over {limits.MAX_ID_CHARACTERS:,} digits.")
    return text


def _labels(outcomes: Outcomes, schema: Schema, where: str) -> dict[str, float | None]:
    """A binary outcome that is left out has not happened yet. Any other is unknown."""
    for name in outcomes.keys() - schema.tasks.keys():
        known = ", ".join(schema.tasks)
        raise RequestError(f"`{where}.outcomes.{name}` is not a task; known: {known}.")
    labels = {}
    for name, task in schema.tasks.items():
        value = outcomes.get(name, 0.0 if task.kind == "binary" else None)
        if task.kind == "binary" and value not in (0, 1, None):
            raise RequestError(f"`{where}.outcomes.{name}` is binary: send 0, 1, true or false.")
        labels[columns.label(name)] = None if value is None else float(value)
    return labels
