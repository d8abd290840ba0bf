"""Requests and answers, as they travel in JSON."""

import time
from typing import Annotated, Any

import msgspec

from slaterank.features.kinds.time import seconds_of
from slaterank.features.messages import Id, RequestError, TooLargeError, decode

MAX_CANDIDATES = 10_000
MAX_CATALOGUE = 250_000

Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(ge=1)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    user_id: Id | None = None
    item_ids: list[Id] | None = None
    context: dict[str, Any] | None = None
    top_k: Count = 50
    slate_size: PositiveCount | None = None
    max_per_category: PositiveCount | None = None
    session_id: Id | None = None
    candidate: dict[str, Any] | None = None
    time: str | float | None = None

    @property
    def seconds(self) -> float:
        """The moment that ages and the hour are measured from."""
        try:
            return time.time() if self.time is None else seconds_of(self.time)
        except ValueError as error:
            raise RequestError(f"`time`: {error}.") from None


class RankedItem(msgspec.Struct, gc=False):
    item_id: str
    score: float
    predictions: dict[str, float]


class Ranking(msgspec.Struct):
    request_id: str
    model_version: str
    degraded: bool  # features that should have been at hand were not
    items: list[RankedItem]


_REQUESTS = msgspec.json.Decoder(Request)


def parse_request(body: bytes | bytearray) -> Request:
    request = decode(body, _REQUESTS)
    if request.item_ids and len(request.item_ids) > MAX_CANDIDATES:
        raise TooLargeError(
            f"`item_ids` holds {len(request.item_ids):,} candidates; "
            f"the limit is {MAX_CANDIDATES:,}."
        )
    for name, values in (request.candidate or {}).items():
        wanted = "none" if request.item_ids is None else len(request.item_ids)
        if (given := len(values) if isinstance(values, list) else "no list") != wanted:
            raise RequestError(
                f"`candidate.{name}` needs one value for each of `item_ids`: "
                f"got {given} for {wanted}."
            )
    if request.max_per_category and not request.slate_size:
        raise RequestError("`max_per_category` applies to a slate: give `slate_size` too.")
    return request
