"""What requests and feedback have in common: JSON bodies, ids and feature values."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

import msgspec

from slaterank.config.limits import MAX_ID_CHARACTERS
from slaterank.config.schema import SIDES, Schema, Side
from slaterank.errors import SlaterankError
from slaterank.features.kinds import KINDS

MAX_BODY_BYTES = 4_000_000
QUOTED_CHARACTERS = 400

_KEYS = {"user": "attributes", "item": "attributes", "context": "context", "candidate": "candidate"}

Id = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)] | int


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


def decode[Message](body: bytes | bytearray, decoder: msgspec.json.Decoder[Message]) -> Message:
    if len(body) > MAX_BODY_BYTES:
        raise TooLargeError(
            f"The request is over the limit of {MAX_BODY_BYTES:,} bytes; send at most "
            "10,000 candidates or impressions at a time."
        )
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise RequestError(f"{error}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from None
    except RecursionError:
        raise RequestError("The JSON is nested too deeply.") from None


class FeatureReader:
    """Turns the features that a client sends, under their names in `params.yaml`, into stored ones.

    Names in `retired`, such as `context.query`, belong to other versions of the model. They are
    passed over, so that a deployment which drops a feature does not fail those who still send it.
    """

    def __init__(
        self, schema: Schema, sizes: Mapping[str, int], retired: Collection[str] = ()
    ) -> None:
        self._features = {side: {f.name: f for f in schema.profile(side)} for side in SIDES}
        self._sizes, self._retired = sizes, retired

    def one(self, side: Side, sent: Mapping[str, Any], at: str = "") -> dict[str, Any]:
        """`at` is the path of what holds them, for errors."""
        lists = self.many(side, {name: [value] for name, value in sent.items()}, at)
        return {column: value for column, (value,) in lists.items()}

    def many(self, side: Side, sent: Mapping[str, Any], at: str = "") -> dict[str, list[Any]]:
        found, features = {}, self._features[side]
        for name, values in sent.items():
            if feature := features.get(name):
                try:
                    size = self._sizes.get(feature.column)
                    found[feature.column] = KINDS[feature.kind].parse(values, size)
                except ValueError as error:
                    reason = str(error).partition(" - at ")[0] if len(values) == 1 else error
                    raise RequestError(f"`{at}{_KEYS[side]}.{name}`: {reason}.") from None
            elif f"{side}.{name}" not in self._retired:
                known, key = ", ".join(features) or "none", f"{at}{_KEYS[side]}.{name}"
                a = "an" if side == "item" else "a"
                raise RequestError(f"`{key}` is not {a} {side} feature; known: {known}.")
        return found
