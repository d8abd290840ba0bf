"""Requests and answers, as they travel in JSON."""

from typing import Annotated, Any

import msgspec

from slaterank.features.messages import Id, RequestError, TooLargeError, decode

MAX_CANDIDATES = 10_000
MAX_CATALOGUE = 250_000

Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveCount = Annotated[int, msgspec.Meta(ge=1)]


class Request(msgspec.Struct, forbid_unknown_fields=True):
    user_id: Id
    item_ids: list[Id] | None = None
    context: dict[str, Any] | None = None
    top_k: Count = 50
    slate_size: PositiveCount | None = None
    max_per_category: PositiveCount | None = None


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
    if request.max_per_category and not request.slate_size:
        raise RequestError("`max_per_category` applies to a slate: give `slate_size` too.")
    return request
