"""A board that is reached over TCP, at `socket://HOST:PORT`."""

import contextlib
import socket
from urllib.parse import urlsplit

from hil.drivers.errors import DeviceFault

_CONNECT_S = 2.5  # Allows for one lost SYN, and ends before the link gives up on the opening thread.


def parse_address(url: str) -> tuple[str, int]:
    """The host and the port number. Raises ValueError."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_bare = not (parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme == "socket" and parts.hostname and parts.port and is_bare:
            return parts.hostname.encode("idna").decode(), parts.port
    raise ValueError("write a serial port's path, or socket://HOST:PORT for a board on TCP")


class TcpPort:
    """One connection. `open` and `close` may block, and `read` does not."""

    def __init__(self, url: str) -> None:
        self._address = parse_address(url)
        self._socket: socket.socket | None = None
        self.lock_key = "socket://{}:{}".format(*self._address)
        self.advice = "is it on, and does it listen there?"
        self.usb_serial: str | None = None

    def open(self) -> None:
        self._socket = socket.create_connection(self._address, _CONNECT_S)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def fileno(self) -> int:
        assert self._socket
        return self._socket.fileno()

    def read(self, most_bytes: int) -> bytes:
        assert self._socket
        try:
            data = self._socket.recv(most_bytes)
        except BlockingIOError:
            return b""
        if not data:
            raise DeviceFault("link-lost", f"{self.lock_key} closed the connection")
        return data
