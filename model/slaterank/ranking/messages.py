"""Requests and answers, as they travel in JSON."""

import time
from typing import Annotated, Any

import msgspec

from slaterank.config.rules import Rules
from slaterank.features.kinds.time import seconds_of
from slaterank.features.messages import Id, RequestError, TooLargeError, decode

MAX_CANDIDATES = 10_000
MAX_CATALOGUE = 250_000
MAX_EXPLAINED = 200

Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(ge=1)]
Weight = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]


class Request(Rules, kw_only=True):
    user_id: Id | None = None
    item_ids: list[Id] | None = None
    context: dict[str, Any] | None = None
    top_k: Count = 50
    slate_size: PositiveCount | None = None
    max_per_category: PositiveCount | None = None
    session_id: Id | None = None
    candidate: dict[str, Any] | None = None
    time: str | float | None = None
    weights: dict[str, Weight] | None = None
    explain: bool = False

    @property
    def seconds(self) -> float:
        """The moment that ages and the hour are measured from."""
        try:
            return time.time() if self.time is None else seconds_of(self.time)
        except ValueError as error:
            raise RequestError(f"`time`: {error}.") from None


class Reason(msgspec.Struct, gc=False):
    feature: str
    effect: float  # on the score


class RankedItem(msgspec.Struct, gc=False, omit_defaults=True):
    item_id: str
    score: float
    predictions: dict[str, float]
    reasons: list[Reason] | None = None


class Ranking(msgspec.Struct, omit_defaults=True):
    request_id: str
    model_version: str
    degraded: bool  # features that should have been at hand were not
    items: list[RankedItem]
    receipt: str
    unmet: list[str] = []  # the rules that could not be honoured


class Error(msgspec.Struct):
    error: str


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
    if request.explain and (request.slate_size or request.top_k) > MAX_EXPLAINED:
        raise RequestError(f"`explain` is for at most {MAX_EXPLAINED} items: lower `top_k`.")
    return request


def text_of(given: Id | None) -> str | None:
    return None if given is None else str(given)
