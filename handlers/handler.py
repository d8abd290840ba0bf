"""Translates between TorchServe and slaterank's workers. It travels in the archive."""

import logging
from http import HTTPStatus
from typing import Any


class Handler:
    def initialize(self, context: Any) -> None:
        # Imported here, since TorchServe hides the cause when a handler's own import fails.
        from slaterank.deploy.workers import start_worker

        self.worker = start_worker(context)

    def handle(self, batch: list[dict[str, bytes]], context: Any) -> list[bytes]:
        """Each request gets its own status: an exception would fail the whole batch."""
        bodies = []
        for index, request in enumerate(batch):
            try:
                status, body = self.worker.respond(
                    request.get("body"), context.get_request_id(index)
                )
            except Exception:
                logging.exception("A request failed.")
                status, body = 500, b'{"error":"The request failed; see torchserve.log."}'
            if status != 200:
                context.set_response_status(status, HTTPStatus(status).phrase, index)
            context.set_response_content_type(index, "application/json")
            bodies.append(body)
        return bodies
