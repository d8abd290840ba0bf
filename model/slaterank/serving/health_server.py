"""Health, metrics and the API's description over HTTP, with no token."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from slaterank.errors import SlaterankError
from slaterank.serving.health import Health
from slaterank.serving.openapi import description


@contextmanager
def serve_health(
    address: tuple[str, int], examine: Callable[[], Health], metrics: Callable[[], str]
) -> Iterator[None]:
    """`/health` is 503 if anything is wrong, and `/health/ranking` only if nothing ranks."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path in ("/health", "/health/ranking"):
                health = examine()
                well = not health.problems if self.path == "/health" else health.ranks
                self.answer(json.dumps({"problems": health.problems}), 200 if well else 503)
            elif self.path == "/openapi.json":
                self.answer(json.dumps(description()))
            elif self.path == "/metrics":
                try:
                    self.answer(metrics(), kind="text/plain; version=0.0.4")
                except SlaterankError:
                    self.send_error(503)
            else:
                self.send_error(404)

        def answer(self, text: str, status: int = 200, kind: str = "application/json") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body := text.encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Nothing is written per request."""

    with ThreadingHTTPServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
