"""Where a host reaches a twin: a pseudo-terminal, or a TCP port on loopback."""

import contextlib
import fcntl
import os
import secrets
import select
import socket
import struct
import tempfile
import termios
import tty
from pathlib import Path
from typing import NamedTuple

_READ_BYTES = 4096


class Arrival(NamedTuple):
    """What the host did: it opened the port, or sent data, or neither."""

    opened: bool = False
    data: bytes = b""


class PseudoTerminal:
    """A terminal behind a stable symlink, `address`, which is missing while the cable is out."""

    def __init__(self) -> None:
        self.address = Path(tempfile.gettempdir(), f"hil-twin-{secrets.token_hex(6)}", "port")
        self._ends: tuple[int, int] | None = None  # The master's and the slave's.

    def open(self) -> None:
        self.address.parent.mkdir(mode=0o700)

    def close(self) -> None:
        self.unplug()
        self.address.parent.rmdir()

    def plug(self) -> None:
        if self._ends is None:
            master, slave = self._ends = os.openpty()
            tty.setraw(slave)
            os.set_blocking(master, False)
            fcntl.ioctl(master, termios.TIOCPKT, struct.pack("i", 1))
            self.address.symlink_to(os.ttyname(slave))

    def unplug(self) -> None:
        if self._ends:
            self.address.unlink()
            for end in self._ends:
                os.close(end)
            self._ends = None

    def wait(self, wait_s: float) -> Arrival:
        if not (ready := select.select(self._ends[:1] if self._ends else (), (), (), wait_s)[0]):
            return Arrival()
        packet = os.read(ready[0], _READ_BYTES)
        # A pseudo-terminal has no DTR, but opening one flushes it.
        return Arrival(bool(packet[0] & termios.TIOCPKT_FLUSHREAD), packet[1:])

    def write(self, data: bytes) -> None:
        if self._ends:
            with contextlib.suppress(BlockingIOError):  # Nobody is reading.
                os.write(self._ends[0], data)


class TcpServer:
    """Serves the newest client. While the cable is out it hangs up on each, and so keeps its port number."""

    def __init__(self) -> None:
        self.address = "socket://127.0.0.1:0"  # The number is chosen by `open`.
        self._client: socket.socket | None = None
        self._plugged = False

    def open(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"socket://127.0.0.1:{self._listener.getsockname()[1]}"

    def close(self) -> None:
        self.unplug()
        self._listener.close()

    def plug(self) -> None:
        self._plugged = True

    def unplug(self) -> None:
        self._plugged = False
        self._hang_up()

    def wait(self, wait_s: float) -> Arrival:
        ready = select.select([self._listener, *filter(None, [self._client])], (), (), wait_s)[0]
        if self._client and self._client in ready:
            with contextlib.suppress(OSError):
                if data := self._client.recv(_READ_BYTES):
                    return Arrival(data=data)
            self._hang_up()
        elif ready:
            self._hang_up()
            self._client = self._listener.accept()[0]
            self._client.setblocking(False)
            self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._plugged:
                return Arrival(opened=True)
            self._hang_up()
        return Arrival()

    def write(self, data: bytes) -> None:
        if self._client:
            with contextlib.suppress(OSError):  # The client has gone, or does not read.
                self._client.send(data)

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
            self._client = None
