"""Serves the page's files, and one socket to each open page.

A page sends `next` when it has drawn a frame, and only then gets another. So a slow link or a hidden tab
builds no queue of old frames. Anything else that it sends is a `PageRequest`.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from http import HTTPStatus
from importlib import resources

import orjson
from pydantic import ValidationError
from websockets import http11
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from hil.watch.access import AccessControl
from hil.watch.frames import FRAME_S, FrameBuilder
from hil.watch.source import PageRequest, RequestRefused, RunSource

MOST_PAGES = 32
_LARGEST_REQUEST_BYTES = 16 << 10
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class PageServer:
    """The HTTP and WebSocket server of one source's page."""

    def __init__(self, source: RunSource, access: AccessControl) -> None:
        self._source, self._access, self._frames = source, access, FrameBuilder(source)
        self._files = {
            f"/{file.name}": (_TYPES[file.name.rpartition(".")[2]], file.read_text("utf-8"))
            for file in (resources.files("hil.watch") / "static").iterdir()
            if file.name.rpartition(".")[2] in _TYPES
        }
        self._files |= {"/": self._files["/index.html"], "/ticket": ("text/plain", access.ticket)}
        self._pages = 0

    async def run(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Serve on `listener`, and follow the source, until cancelled."""
        # The library's log would quote request headers, and give a traceback for each port scan.
        silent = logging.Logger("hil.watch", logging.CRITICAL)
        async with serve(
            self._serve_socket,
            sock=listener,
            ssl=tls,
            process_request=self._route,
            max_size=_LARGEST_REQUEST_BYTES,
            open_timeout=3,
            close_timeout=1,
            server_header=None,
            logger=silent,
        ):
            await self._source.follow()

    def _route(self, connection: ServerConnection, request: http11.Request) -> http11.Response | None:
        path, _, query = request.path.partition("?")
        kind = "text/plain"
        if refusal := self._access.refusal(request.headers, query if path == "/socket" else ""):
            status, text = refusal
        elif path in self._files:
            status, (kind, text) = HTTPStatus.OK, self._files[path]
        elif path != "/socket":
            status, text = HTTPStatus.NOT_FOUND, "There is no such page."
        elif self._pages >= MOST_PAGES:
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, f"{MOST_PAGES} pages are open already."
        else:
            return None
        response = connection.respond(status, text)
        del response.headers["Content-Type"]
        response.headers.update(_HEADERS | {"Content-Type": f"{kind}; charset=utf-8"})
        if status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = 'Basic realm="hil watch", charset="UTF-8"'
        return response

    async def _serve_socket(self, page: ServerConnection) -> None:
        wanted = asyncio.Event()
        sending = asyncio.create_task(self._send_frames(page, wanted))
        self._pages += 1
        try:
            with contextlib.suppress(ConnectionClosed):
                async for message in page:
                    if message == "next":
                        wanted.set()
                    elif refusal := await self._carry_out(message):
                        await page.send(orjson.dumps({"refused": refusal}), text=True)
        finally:
            self._pages -= 1
            sending.cancel()

    async def _send_frames(self, page: ServerConnection, wanted: asyncio.Event) -> None:
        sent: dict[str, bytes] = {}
        with contextlib.suppress(ConnectionClosed):
            while await wanted.wait():
                wanted.clear()
                await page.send(self._frames.since(sent), text=True)
                await asyncio.sleep(FRAME_S)

    async def _carry_out(self, message: str | bytes) -> str | None:
        try:
            request = PageRequest.model_validate_json(message)
            if request.run_id != self._source.state.run_id:
                return "That was meant for another run than the present one."
            await self._source.carry_out(request)
        except ValidationError:
            return "That is not a request."
        except RequestRefused as refusal:
            return str(refusal)
        return None
