"""Who may see the page. Every request passes here, whatever its route."""

import base64
import hmac
import ipaddress
import os
import re
import secrets
import socket
from http import HTTPStatus

from websockets.datastructures import Headers

from hil.errors import BadInput

SECRET_ENV = "HIL_WATCH_SECRET"
_SHORTEST_SECRET = 12  # Characters: too many to guess over a network.
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
_DECIDING_HEADERS = ("Host", "Origin", "Authorization", "Sec-Fetch-Site", "Sec-Fetch-Mode")


class AccessControl:
    """Checks host, origin and secret. `ticket` replaces the secret on the socket, where browsers may omit it."""

    def __init__(self, host: str, secret: str | None, scheme: str = "http") -> None:
        self.ticket = secrets.token_urlsafe(24)
        self.on_loopback = _is_loopback(host)
        self._secret, self._scheme = os.fsencode(secret or ""), scheme
        if not (secret or self.on_loopback):
            raise BadInput(f"--host {host} is beyond loopback, so put a secret in the variable {SECRET_ENV}")
        if secret and len(secret) < _SHORTEST_SECRET:
            raise BadInput(f"the secret in {SECRET_ENV} needs at least {_SHORTEST_SECRET} characters")
        machine = socket.gethostname().lower()
        self._names = {host.lower(), machine, f"{machine}.local"}

    def refusal(self, headers: Headers, ticket: str = "") -> tuple[HTTPStatus, str] | None:
        """The HTTP status and text with which to refuse a request, or None to allow it."""
        if any(len(headers.get_all(name)) > 1 for name in _DECIDING_HEADERS):
            return HTTPStatus.BAD_REQUEST, "A header is repeated."
        host = headers.get("Host", "").lower()
        if not self._is_ours(host):
            return HTTPStatus.FORBIDDEN, "Open this page by the address that 'hil watch' printed."
        own_origin = f"{self._scheme}://{host}"
        embedded = headers.get("Sec-Fetch-Mode") != "navigate"
        from_elsewhere = headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if headers.get("Origin", own_origin).lower() != own_origin or (embedded and from_elsewhere):
            return HTTPStatus.FORBIDDEN, "Other origins are refused."
        if self._secret and not (
            hmac.compare_digest(_password(headers), self._secret)
            or hmac.compare_digest(ticket.encode(errors="replace"), self.ticket.encode())
        ):
            return HTTPStatus.UNAUTHORIZED, "Give the page's secret as the password, with any user name."
        return None

    def _is_ours(self, host_header: str) -> bool:
        """Guards against DNS rebinding. That needs a foreign host name, so IP addresses are safe to accept."""
        if not (found := _HOST_HEADER.fullmatch(host_header)):
            return False
        name = found[1] or found[2]
        if self.on_loopback or _is_loopback(name):
            return _is_loopback(name)
        return name in self._names or _address(name) is not None


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name.lower() == "localhost"


def _password(headers: Headers) -> bytes:
    scheme, _, credentials = headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
