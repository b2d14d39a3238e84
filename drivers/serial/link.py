"""A serial port that never blocks the event loop, keeps its deadlines and fails in one way."""

import asyncio
import contextlib
import errno
import os
import re
import termios
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import serial
from pydantic import Field

from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.locks import DeviceLock
from hil.drivers.settings import Settings, UserPath
from hil.drivers.worker import Worker

MAX_UNREAD_BYTES = 2**17
STABLE_NAMES = Path("/dev/serial/by-id")
_PORT_ERRORS = (OSError, termios.error)  # SerialException is an OSError; termios.error is not.
_READ_BYTES = 4096  # All that a terminal holds.
_STUCK_S = 3.0
_LINE = re.compile(rb"\s*(\S[^\r\n]*)[\r\n]")


class PortSettings(Settings):
    port: UserPath
    baud: int = Field(115_200, ge=300, le=12_000_000)
    timeout_s: float = Field(0.5, gt=0, le=60)  # For an answer, beyond its wire time.
    boot_s: float = Field(2.5, ge=0, le=60)  # How long a board may stay silent after its port opens.


class SerialLink:
    """8N1 with no flow control, RTS and DTR asserted. Deadlines are on `time.monotonic`.

    Opening and closing may block, and run on a thread. An exchange does not, since each hand-over costs time.
    """

    def __init__(self, settings: PortSettings) -> None:
        self.name = str(settings.port)
        self._path = settings.port
        self._baud = settings.baud
        self._unread = b""
        self._port: serial.Serial | None = None
        self._worker: Worker | None = None
        self._lock: tuple[Path, DeviceLock] | None = None
        self._was_open = False
        self._end_wait: Callable[[bool], None] = lambda _: None

    @property
    def is_open(self) -> bool:
        return self._port is not None

    def wire_s(self, byte_count: int) -> float:
        return byte_count * 10 / self._baud

    async def open(self) -> None:
        await self._drop()  # While the old handle lives, a replugged adapter takes another name.
        try:
            await self._open()
        except DeviceUnusable as error:
            if self._was_open:  # A port that has just come back is briefly held or closed to us.
                raise DeviceFault("link-lost", str(error)) from None
            raise
        self._was_open = True

    async def close(self) -> None:
        try:
            await self._drop()
        finally:
            self._unlock()
            self._was_open = False

    async def send(self, data: bytes) -> None:
        deadline_s = time.monotonic() + self.wire_s(len(data)) + _STUCK_S
        async with self._using() as port:
            while data:
                with contextlib.suppress(BlockingIOError):  # pyserial's own `write` would spin on this.
                    data = data[os.write(port.fileno(), data) :]
                if data and not await self._ready(port, deadline_s, to_write=True):
                    raise DeviceFault("timeout", f"{self.name} takes no more data")

    async def send_if_quiet(self, data: bytes, padding: bytes) -> bytes:
        """Send, unless something other than `padding` has come unasked. That is returned instead."""
        await self._receive(0.0)
        unasked, self._unread = self._unread.strip(padding), b""
        if not unasked:
            await self.send(data)
        return unasked

    async def read_line(self, deadline_s: float) -> bytes | None:
        """The next whole line that is not blank, without its ending. None if there is none in time."""
        line = await self._read(_LINE.match, deadline_s)
        return line and line.strip()

    async def read_bytes(self, count: int, deadline_s: float) -> bytes | None:
        return await self._read(re.compile(rb".{%d}" % count, re.DOTALL).match, deadline_s)

    async def skip_past(self, wanted: re.Pattern[bytes], deadline_s: float) -> bytes | None:
        """Everything up to the end of the first match."""
        return await self._read(wanted.search, deadline_s)

    async def discard_until_quiet(self, quiet_s: float, deadline_s: float) -> None:
        while await self.skip_past(re.compile(rb".+", re.DOTALL), time.monotonic() + quiet_s):
            if time.monotonic() > deadline_s:
                raise DeviceFault("corrupted", f"{self.name} keeps sending unasked; check the port and baud")

    async def _read(self, find: Callable[[bytes], re.Match[bytes] | None], deadline_s: float) -> bytes | None:
        expired = False
        while not (found := find(self._unread)):
            if len(self._unread) > MAX_UNREAD_BYTES:
                self._unread = b""
                raise DeviceFault("corrupted", f"{self.name} sends without end; check the port and baud")
            if expired:
                return None
            # One last look after the deadline, so that a busy host does not blame the board.
            expired = time.monotonic() >= deadline_s
            await self._receive(deadline_s)
        taken, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return taken

    async def _receive(self, deadline_s: float) -> None:
        """Take what has come, or wait until the deadline for some."""
        async with self._using() as port:
            if time.monotonic() < deadline_s:
                await self._ready(port, deadline_s)
            self._unread += port.read(_READ_BYTES)

    async def _ready(self, port: serial.Serial, deadline_s: float, to_write: bool = False) -> bool:
        """Whether the port can be read, or written, by the deadline."""
        loop, descriptor = asyncio.get_running_loop(), port.fileno()
        outcome: asyncio.Future[bool] = loop.create_future()

        def end_wait(ready: bool) -> None:
            if not outcome.done():
                outcome.set_result(ready)

        self._end_wait = end_wait
        (loop.add_writer if to_write else loop.add_reader)(descriptor, end_wait, True)
        timer = loop.call_later(deadline_s - time.monotonic(), end_wait, False)
        try:
            ready = await outcome
        finally:
            timer.cancel()
            (loop.remove_writer if to_write else loop.remove_reader)(descriptor)
        if port is not self._port:
            raise DeviceFault("link-lost", f"{self.name} was closed")
        return ready

    async def _open(self) -> None:
        real = self._path.resolve()
        if self._lock is None or self._lock[0] != real:
            self._unlock()
            lock = DeviceLock(str(real))
            lock.acquire()
            self._lock = real, lock
        self._port, self._unread = serial.Serial(baudrate=self._baud, timeout=0, exclusive=True), b""
        self._port.port, self._worker = str(real), Worker(self.name)
        async with self._using() as port:
            await self._worker.call(lambda: self._open_port(port), _STUCK_S)
        self._path = _stable_name(real) or self._path

    def _open_port(self, port: serial.Serial) -> None:
        try:
            port.open()
        except ValueError as error:
            raise DeviceUnusable(f"{self.name} cannot run at {self._baud} baud: {error}") from None
        except serial.SerialException as error:
            if error.errno == errno.EACCES:
                remedy = "join its group (sudo usermod -aG dialout $USER) and log in again"
                raise DeviceUnusable(f"no permission to open {self.name}; {remedy}") from None
            if error.errno in (errno.EAGAIN, errno.EBUSY):
                raise DeviceUnusable(f"another program holds {self.name}; close it first") from None
            if self._path.exists() and not self._path.is_char_device():
                raise DeviceUnusable(f"{self.name} is not a serial port; look in {STABLE_NAMES}") from None
            raise
        # An FTDI adapter otherwise holds each short answer for 16 ms. Other ports have no such mode.
        with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
            port.set_low_latency_mode(True)

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[serial.Serial]:
        """A port that fails is dropped."""
        if self._port is None:
            raise DeviceFault("link-lost", f"{self.name} is not open")
        try:
            yield self._port
        except (DeviceFault, DeviceUnusable):
            await self._drop()
            raise
        except _PORT_ERRORS as error:
            self._unlock()  # The name is free for the next adapter that is plugged in.
            await self._drop()
            raise DeviceFault("link-lost", f"cannot reach {self.name}; is it plugged in? ({error})") from None

    async def _drop(self) -> None:
        port, worker, self._port, self._worker = self._port, self._worker, None, None
        if port is None or worker is None:
            return
        self._end_wait(True)  # Or it would go on watching a descriptor that is soon another's.
        try:
            with contextlib.suppress(DeviceFault, *_PORT_ERRORS):
                await worker.call(port.close, _STUCK_S)
        finally:
            worker.stop()

    def _unlock(self) -> None:
        if self._lock:
            self._lock[1].release()
            self._lock = None


def _stable_name(real: Path) -> Path | None:
    """The name that follows the adapter, whichever number it gets when it is plugged in again."""
    return next((name for name in STABLE_NAMES.glob("*") if name.resolve() == real), None)
