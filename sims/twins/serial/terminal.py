"""The part that every serial twin shares: a port that can be unplugged, wire time and injected faults."""

import abc
import contextlib
import fcntl
import heapq
import itertools
import os
import random
import secrets
import select
import struct
import tempfile
import termios
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from hil.sims.twins.faults import Faults

_TICK_S = 0.01  # How soon the twin notices `faults.away` and its own end.


class TerminalTwin(abc.ABC):
    """A board behind a stable symlink, `port`, served by one thread while the `with` block lasts.

    A subclass gets bytes in `receive` once they have crossed the wire, runs each whole command through
    `exchange`, answers with `send` and keeps time with `after`. Only the twin's thread may call these.
    """

    def __init__(self, *, baud: int, boot_s: float, seed: int) -> None:
        self.faults = Faults(seed)
        self.port = Path(tempfile.gettempdir(), f"hil-twin-{secrets.token_hex(6)}", "port")
        self.boot_s = boot_s
        self.now_s = time.monotonic()  # When the present event was due, so that lateness does not add up.
        self._byte_s = 10 / baud
        self._random = random.Random(seed)
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._terminal: tuple[int, int] | None = None  # The master's end and the slave's.
        self._received_until_s = self._sending_until_s = self._booting_until_s = self._cut_until_s = 0.0
        self._reply_fault: str | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name=type(self).__name__, daemon=True)

    def __enter__(self) -> Self:
        self.port.parent.mkdir(mode=0o700)
        self._follow_the_cable()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._unplug()
        self.port.parent.rmdir()

    @abc.abstractmethod
    def bench_entry(self) -> dict[str, Any]:
        """This device's mapping in a bench file."""

    @abc.abstractmethod
    def receive(self, data: bytes) -> None: ...

    @abc.abstractmethod
    def forget(self) -> None:
        """Lose what a restart loses."""

    @abc.abstractmethod
    def booted(self) -> None:
        """Send the banner, if there is one."""

    def port_opened(self) -> None:
        """The host opened the port. Some boards restart on that."""
        return

    @property
    def is_sending(self) -> bool:
        return self.now_s < self._sending_until_s

    @property
    def is_booting(self) -> bool:
        return self.now_s < self._booting_until_s

    def after(self, delay_s: float, action: Callable[[], object]) -> None:
        """Act later, unless the board restarts first."""
        heapq.heappush(self._events, (self.now_s + delay_s, next(self._order), action))

    def restart(self) -> None:
        self._events.clear()
        self._sending_until_s = self._received_until_s = 0.0
        self._booting_until_s, self._reply_fault = self.now_s + self.boot_s, None
        self.forget()
        self.after(self.boot_s, self.booted)

    def exchange(self, command: bytes, execute: Callable[[bytes], object]) -> None:
        """Execute a command, or let a fault befall it or the next answer."""
        fault = self.faults.draw()
        if fault == "reset":
            self.restart()
        elif fault == "corrupt" and command and self._random.random() < 0.7:
            execute(self._corrupt(command))
        elif fault == "cut":
            self._cut_until_s = self.now_s + self.faults.late_s
            self._unplug()
            if self._random.random() < 0.5:  # The command got through first.
                execute(command)
        elif fault != "timeout":
            self._reply_fault = fault or self._reply_fault
            if fault == "hang":
                self._received_until_s = max(self._received_until_s, self.now_s + self.faults.late_s)
            execute(command)

    def send(self, data: bytes, delay_s: float = 0.0) -> None:
        fault, self._reply_fault = self._reply_fault, None
        if fault == "hang":
            self.send(data[: len(data) // 2], delay_s)
            data = data[len(data) // 2 :]
        if fault == "corrupt":
            data = self._corrupt(data)
        elif fault:
            delay_s += self.faults.late_s
        start_s = max(self.now_s + delay_s + self.faults.latency_s, self._sending_until_s)
        self._sending_until_s = start_s + len(data) * self._byte_s
        self.after(self._sending_until_s - self.now_s, lambda: self._write(data))

    def _corrupt(self, data: bytes) -> bytes:
        """Change one byte. A digit becomes another digit, which is the change that is hardest to notice."""
        place = self._random.randrange(len(data))
        byte = data[place]
        digits = [digit for digit in b"0123456789" if digit != byte]
        changed = self._random.choice(digits) if byte in b"0123456789ABCDEF" else byte ^ 0x04
        return data[:place] + bytes([changed]) + data[place + 1 :]

    def _serve(self) -> None:
        while not self._stopping.is_set():
            self._follow_the_cable()
            wait_s = min(self._events[0][0] - time.monotonic(), _TICK_S) if self._events else _TICK_S
            masters = [self._terminal[0]] if self._terminal else []
            if select.select(masters, (), (), max(wait_s, 0))[0]:
                self._read(masters[0])
            while self._events and self._events[0][0] <= time.monotonic():
                self.now_s, _, action = heapq.heappop(self._events)
                action()

    def _read(self, master: int) -> None:
        self.now_s = time.monotonic()
        packet = os.read(master, 4096)
        if packet[0] & termios.TIOCPKT_FLUSHREAD:  # A pseudo-terminal has no DTR, but opening one flushes it.
            self.port_opened()
        if data := packet[1:]:
            self._received_until_s = max(self.now_s, self._received_until_s) + len(data) * self._byte_s
            self.after(self._received_until_s - self.now_s, lambda: self._deliver(data))

    def _deliver(self, data: bytes) -> None:
        if not self.is_booting:
            self.receive(data)

    def _write(self, data: bytes) -> None:
        if self._terminal:
            with contextlib.suppress(BlockingIOError):  # Nobody is reading.
                os.write(self._terminal[0], data)

    def _follow_the_cable(self) -> None:
        if self.faults.away or time.monotonic() < self._cut_until_s:
            self._unplug()
        elif self._terminal is None:
            master, slave = self._terminal = os.openpty()
            tty.setraw(slave)
            os.set_blocking(master, False)
            fcntl.ioctl(master, termios.TIOCPKT, struct.pack("i", 1))
            self.port.symlink_to(os.ttyname(slave))

    def _unplug(self) -> None:
        if self._terminal:
            self.port.unlink()
            for end in self._terminal:
                os.close(end)
            self._terminal = None
