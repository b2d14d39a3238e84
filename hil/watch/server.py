"""Serves the page's files, and one socket to each open page.

A frame is a JSON object of the sections that have changed. A page sends `next` when it has drawn one, and only
then gets another, so a slow link or a hidden tab builds no queue. Anything else that it sends is a `PageRequest`.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from http import HTTPStatus
from importlib import resources
from typing import Any

import orjson
from pydantic import ValidationError
from websockets import http11
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

from hil.watch.access import AccessControl
from hil.watch.run_state import RunState
from hil.watch.source import PageRequest, RunSource

MOST_PAGES = 32
FRAME_S = 0.08
_SLOW_FRAME_S = 0.5  # For the sections in which one step changes little.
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
        elif len(connection.server.connections) >= MOST_PAGES:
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
        sent: dict[str, bytes] = {}
        with contextlib.suppress(ConnectionClosed):
            async for message in page:
                if message == "next":
                    await page.send(self._frames.since(sent), text=True)
                    await asyncio.sleep(FRAME_S)
                elif refusal := await self._carry_out(message):
                    await page.send(orjson.dumps({"refused": refusal}), text=True)

    async def _carry_out(self, message: str | bytes) -> str | None:
        try:
            request = PageRequest.model_validate_json(message)
        except ValidationError:
            return "That is not a request."
        if request.run_id != self._source.state.run_id:
            return "That was meant for another run than the present one."
        return await self._source.carry_out(request)


class FrameBuilder:
    """Builds frames only while a page asks, and once for all pages."""

    def __init__(self, source: RunSource) -> None:
        self._source = source
        self._sections: dict[str, bytes] = {}
        self._made_s = self._slow_made_s = 0.0
        self._trial: object = None

    def since(self, sent: dict[str, bytes]) -> bytes:
        """The sections that differ from those in `sent`, which is brought up to date."""
        self._refresh()
        changed = {name: section for name, section in self._sections.items() if sent.get(name) != section}
        sent.update(changed)
        return orjson.dumps({name: orjson.Fragment(section) for name, section in changed.items()})

    def _refresh(self) -> None:
        now_s, source, state = time.monotonic(), self._source, self._source.state
        if now_s - self._made_s < FRAME_S / 4:
            return
        self._made_s = now_s
        made: dict[str, Any] = {
            "run": _run(state),
            "state": _health(source),
            "policies": [totals.row() for totals in state.totals.values()],
            "latest": {"steps": list(state.trial.latest), "arms": state.trial.arms},
            "events": list(state.events),
        }
        if now_s - self._slow_made_s >= _SLOW_FRAME_S or state.trial is not self._trial:
            self._slow_made_s, self._trial = now_s, state.trial
            made |= {"curves": state.trial.curves.view(), "tracks": state.trial.tracks(made["run"]["unit"])}
            made["timings"] = list(state.trial.timings)
        self._sections |= {"arms": state.arms_json, "belief": state.belief_json}
        for name, content in made.items():
            self._sections[name] = orjson.dumps(content, option=orjson.OPT_NON_STR_KEYS)


def _run(state: RunState) -> dict[str, Any]:
    known = {"run_id": state.run_id, "labels": list(state.totals), "tti_ms": state.tti_ms, "unit": "dB"}
    known |= {"condition": state.trial.key[0], "trial": state.trial.key[1]}
    if not (manifest := state.manifest):
        return known
    return known | {
        "bench": manifest["bench"]["name"],
        "unit": manifest["metric"]["unit"],
        "origin": state.origin,
        "clock": manifest["experiment"]["clock"],
        "trials": manifest["experiment"]["trials"],
        "conditions": len(manifest["conditions"]),
    }


def _health(source: RunSource) -> dict[str, Any]:
    state = source.state
    return {
        **source.banner()._asdict(),
        "refusal": source.refusal(),
        "playback": source.playback(),
        "status": state.status and {**state.status, "command_token": None, "time": None},
        "status_fresh": state.status_is_fresh(),
        "belief_age_s": round(min(time.monotonic() - state.belief_received_s, 1e9)),
        "steps_seen": state.steps_seen,
        "malformed": state.malformed,
    }
