"""Health over HTTP, with no token, for a load balancer or a watchdog."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from slaterank.serving.health import Health
from slaterank.serving.processes import HOST


@contextmanager
def serve_health(port: int, examine: Callable[[], Health]) -> Iterator[None]:
    """`/health` is 503 if anything is wrong, and `/health/ranking` only if nothing ranks."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path not in ("/health", "/health/ranking"):
                return self.send_error(404)
            health = examine()
            well = not health.problems if self.path == "/health" else health.ranks
            body = json.dumps({"problems": health.problems}).encode()
            self.send_response(200 if well else 503)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return None

        def log_message(self, *_: object) -> None:
            """Nothing is written per request."""

    with ThreadingHTTPServer((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
