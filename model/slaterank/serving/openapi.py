"""The OpenAPI description, from the types that the workers decode and encode."""

from importlib.metadata import version
from typing import Any

import msgspec

from slaterank.ranking.messages import Error, Ranking, Request
from slaterank.serving.torchserve.client import FEEDBACK, RANKING
from slaterank.store.feedback.messages import Acknowledgement, Feedback

ENDPOINTS = {
    RANKING: ("Rank items for a user", Request, Ranking),
    FEEDBACK: (
        "Take impressions, outcomes, and changes of items and users",
        Feedback,
        Acknowledgement,
    ),
}
ERRORS = {
    "400": "The request cannot be answered as it stands, or its token is wrong.",
    "413": "The request is past a limit.",
    "500": "The request failed.",
    "503": "Too many requests wait, or feedback cannot be stored. It may be sent again.",
    "507": "The worker died. It may be sent again.",
}


class Refusal(msgspec.Struct):
    """From TorchServe itself."""

    code: int
    type: str
    message: str


def description() -> dict[str, Any]:
    types = [Error, Refusal, *(kind for _, *pair in ENDPOINTS.values() for kind in pair)]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    named = dict(zip(types, schemas, strict=True))

    def content(*kinds: object) -> dict[str, Any]:
        one, *others = (named[kind] for kind in kinds)  # type: ignore[index]
        return {
            "content": {
                "application/json": {"schema": {"anyOf": [one, *others]} if others else one}
            }
        }

    errors = {
        status: {"description": text} | content(Error, Refusal) for status, text in ERRORS.items()
    }
    paths = {
        f"/predictions/{name}": {
            "post": {
                "operationId": name,
                "summary": summary,
                "requestBody": {"required": True} | content(asked),
                "responses": {"200": {"description": "The answer."} | content(answered)} | errors,
            }
        }
        for name, (summary, asked, answered) in ENDPOINTS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "slaterank", "version": version("slaterank")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }
