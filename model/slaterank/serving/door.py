"""A proxy before TorchServe, which itself stays on loopback.

TorchServe can neither take a key from outside nor stop without dropping requests. This can.
"""

import asyncio
import hmac
import json
import os
import signal
import sys
from pathlib import Path

from aiohttp import ClientError, ClientSession, TCPConnector, web

from slaterank.serving.state import TOKEN_VARIABLE
from slaterank.serving.torchserve.client import FEEDBACK, RANKING

MOST_BYTES = 4 << 20
PARTING_SECONDS = 1  # for open connections to be told that they will be closed


class Door:
    def __init__(self, inner: str, key_file: Path, session: ClientSession) -> None:
        self._inner, self._session, self.is_closing = inner, session, False
        self._token = os.environ.get(TOKEN_VARIABLE, "")
        self._key_file = key_file

    async def forward(self, request: web.Request) -> web.StreamResponse:
        headers = {
            n: request.headers[n] for n in ("Authorization", "Content-Type") if n in request.headers
        }
        if self._token:
            given = headers.get("Authorization", "").encode(errors="surrogateescape")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return web.json_response(
                    {"error": f"Send {TOKEN_VARIABLE} as a bearer token."}, status=400
                )
            headers["Authorization"] = (
                f"Bearer {json.loads(self._key_file.read_bytes())['inference']['key']}"
            )
        try:
            body, url = await request.read(), self._inner + request.path
            async with self._session.request(
                request.method, url, data=body, headers=headers
            ) as got:
                response = web.Response(
                    body=await got.read(), status=got.status, content_type="application/json"
                )
        except web.HTTPRequestEntityTooLarge:
            response = web.json_response({"error": "The request is over 4 MiB."}, status=413)
        except ClientError:
            response = web.json_response({"error": "TorchServe does not answer."}, status=503)
        if self.is_closing:
            response.force_close()
        return response


async def keep(host: str, port: str, inner: str, key_file: str) -> None:
    """Until SIGTERM. It then takes no new connection, and answers all that it has accepted."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with ClientSession(connector=TCPConnector(limit=0)) as session:
        door, app = (
            Door(inner, Path(key_file), session),
            web.Application(client_max_size=MOST_BYTES),
        )
        app.add_routes(
            [web.post(f"/predictions/{name}", door.forward) for name in (RANKING, FEEDBACK)]
        )
        app.add_routes([web.get("/ping", door.forward)])
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        site = web.TCPSite(runner, host, int(port), backlog=1024)
        await site.start()
        await stop.wait()
        door.is_closing = True
        await site.stop()
        await asyncio.sleep(PARTING_SECONDS)
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(keep(*sys.argv[1:]))
