"""Translates between TorchServe and slaterank's workers. It travels in the archive."""

from http import HTTPStatus
from typing import Any


class Handler:
    def initialize(self, context: Any) -> None:
        # Imported here, since TorchServe hides the cause when a handler's own import fails.
        from slaterank.serving.torchserve.workers import start_worker

        self.worker = start_worker(context)

    def handle(self, batch: list[dict[str, bytes]], context: Any) -> list[bytes]:
        """Each request gets its own status: an exception would fail the whole batch."""
        bodies = [request.get("body") for request in batch]
        responses = self.worker.respond(bodies, list(context.request_ids.values()))
        for index, (status, _) in enumerate(responses):
            context.set_response_content_type(index, "application/json")
            if status != 200:
                context.set_response_status(status, HTTPStatus(status).phrase, index)
        return [body for _, body in responses]
