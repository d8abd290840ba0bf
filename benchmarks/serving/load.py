"""A closed-loop load generator: requests are bytes made ahead, so it takes little of a core."""

import itertools
import json
import re
import selectors
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Load:
    latencies: list[float]  # seconds
    seconds: float

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def ms(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    def __add__(self, other: Load) -> Load:
        return Load(self.latencies + other.latencies, self.seconds + other.seconds)


def http_request(model: str, token: str, body: object) -> bytes:
    payload = json.dumps(body).encode()
    head = (
        f"POST /predictions/{model} HTTP/1.1\r\nHost: localhost\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(payload)}\r\n\r\n"
    )
    return head.encode() + payload


def run_load(port: int, requests: Iterable[bytes], connections: int, seconds: float) -> Load:
    """Keep one request in flight on each connection. Any answer but a full one stops the run."""
    upcoming = itertools.cycle(requests)
    sent: dict[socket.socket, float] = {}
    latencies = []
    with selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        for _ in range(connections):
            connection = socket.create_connection(("127.0.0.1", port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ, connection)
            sent[connection] = time.perf_counter()
            connection.sendall(next(upcoming))
        while selector.get_map():
            for key, _ in selector.select():
                connection = key.data
                _receive(connection)
                now = time.perf_counter()
                latencies.append(now - sent[connection])
                if now < start + seconds:
                    sent[connection] = now
                    connection.sendall(next(upcoming))
                else:
                    selector.unregister(connection)
                    connection.close()
    return Load(latencies, time.perf_counter() - start)


def _receive(connection: socket.socket) -> None:
    head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
    length = LENGTH.search(head)
    while length and len(body) < int(length[1]):
        body += connection.recv(1 << 16)
    if (
        not head.startswith(b"HTTP/1.1 200")
        or b'"degraded":true' in body
        or b'"applied":false' in body
    ):
        raise RuntimeError(f"The service answered {head[:12]!r} {body[:300]!r}")
