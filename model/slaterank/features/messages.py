"""What requests and feedback have in common: JSON bodies, ids and feature values."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from slaterank.config.limits import MAX_CELL_CHARACTERS, MAX_ID_CHARACTERS, MAX_LIST_VALUES
from slaterank.config.schema import Kind, Schema
from slaterank.errors import SlaterankError

MAX_BODY_BYTES = 4_000_000
QUOTED_CHARACTERS = 400

Id = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)] | int
Scalar = Annotated[str, msgspec.Meta(max_length=MAX_CELL_CHARACTERS)] | bool | int | float
Scalars = Annotated[list[Scalar | None], msgspec.Meta(max_length=MAX_LIST_VALUES)]
Message = TypeVar("Message")


class RequestError(SlaterankError):
    """A request that cannot be answered as it stands."""

    status = 400

    def __init__(self, message: str) -> None:
        """It may quote the request, and TorchServe hangs up before a long one is sent."""
        if len(message) > 2 * QUOTED_CHARACTERS:
            message = f"{message[:QUOTED_CHARACTERS]}…{message[-QUOTED_CHARACTERS:]}"
        super().__init__(message)


class TooLargeError(RequestError):
    status = 413


def decode(body: bytes | bytearray, decoder: msgspec.json.Decoder[Message]) -> Message:
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(
            f"The request is over the limit of {MAX_BODY_BYTES:,} bytes; send fewer "
            "candidates or impressions at a time."
        )
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise RequestError(f"{error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise RequestError("The JSON is nested too deeply.") from None


class ContextReader:
    """Turns a context, keyed by the names in `params.yaml`, into feature values as stored.

    Names in `retired` belong to other versions of the model. They are passed over, so that a
    deployment which drops a feature does not fail the clients that still send it.
    """

    def __init__(self, schema: Schema, retired: Collection[str] = ()) -> None:
        self._features = {feature.name: feature for feature in schema.attributes["context"]}
        self._retired = retired

    def __call__(self, context: Mapping[str, Any]) -> dict[str, Any]:
        row = {}
        for name, value in context.items():
            if feature := self._features.get(name):
                try:
                    row[feature.column] = None if value is None else _stored(value, feature.kind)
                except msgspec.ValidationError as error:
                    raise RequestError(f"`context.{name}`: {error}.") from None
            elif name not in self._retired:
                known = ", ".join(self._features) or "none"
                raise RequestError(f"`context.{name}` is not a context feature; known: {known}.")
        return row


def _stored(value: object, kind: Kind) -> str | float | list[str] | None:
    """As a cell of the logs is read: text may spell a number, and an empty value is unknown."""
    if kind == "category":
        return _text(msgspec.convert(value, Scalar)) or None
    if kind == "categories":
        members = [_text(v) for v in msgspec.convert(value, Scalars) if v not in (None, "")]
        msgspec.convert("".join(members), Scalar)
        return members
    if isinstance(value, str) and not (value := value.strip()):
        return None
    number = (
        float(value) if isinstance(value, bool) else msgspec.convert(value, float, strict=False)
    )
    return number if math.isfinite(number) else None


def _text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
