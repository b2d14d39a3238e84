"""A link to a board, by serial port or TCP, that never blocks the event loop and fails in one way."""

import asyncio
import contextlib
import errno
import os
import re
import termios
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated, Any

import serial
from pydantic import BeforeValidator, Field, TypeAdapter
from serial.tools import list_ports

from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.locks import DeviceLock
from hil.drivers.serial.tcp import TcpPort, parse_address
from hil.drivers.settings import Settings, UserPath
from hil.drivers.worker import Worker

MAX_UNREAD_BYTES = 2**17
STABLE_NAMES = Path("/dev/serial/by-id")
_PORT_ERRORS = (OSError, termios.error)  # SerialException is an OSError; termios.error is not.
_READ_BYTES = 4096  # All that a terminal holds.
_STUCK_S = 3.0
_LINE = re.compile(rb"\s*(\S[^\r\n]*)[\r\n]")


def _path_or_url(given: Any) -> Path | str:
    if not isinstance(given, str | Path):
        raise ValueError("write a serial port's path, such as /dev/ttyUSB0")
    if "://" in str(given):
        parse_address(str(given))
        return str(given)
    return TypeAdapter[Path](UserPath).validate_python(given)


class PortSettings(Settings):
    port: Annotated[Path | str, BeforeValidator(_path_or_url)]  # Text is a `socket://` URL.
    baud: int = Field(115_200, ge=300, le=12_000_000)
    timeout_s: float = Field(0.5, gt=0, le=60)  # For an answer, beyond its wire time.
    boot_s: float = Field(2.5, ge=0, le=60)  # How long a board may stay silent after its port opens.


class SerialPort:
    """One opening of a port: 8N1, no flow control, RTS and DTR asserted. Only `open` and `close` may block."""

    def __init__(self, path: Path, baud: int, name: str) -> None:
        self.lock_key = str(path.resolve())
        self.advice = "is it plugged in?"
        self.usb_serial: str | None = None
        self._path, self._name = path, name
        self._port = serial.Serial(baudrate=baud, timeout=0, exclusive=True)
        self._port.port = self.lock_key
        self.close, self.fileno, self.read = self._port.close, self._port.fileno, self._port.read

    def open(self) -> None:
        port, name = self._port, self._name
        try:
            port.open()
        except ValueError as error:
            raise DeviceUnusable(f"{name} cannot run at {port.baudrate} baud: {error}") from None
        except serial.SerialException as error:
            if error.errno == errno.EACCES:
                remedy = "join its group (sudo usermod -aG dialout $USER) and log in again"
                raise DeviceUnusable(f"no permission to open {name}; {remedy}") from None
            if error.errno in (errno.EAGAIN, errno.EBUSY):
                raise DeviceUnusable(f"another program holds {name}; close it first") from None
            if self._path.exists() and not self._path.is_char_device():
                raise DeviceUnusable(f"{name} is not a serial port; look in {STABLE_NAMES}") from None
            raise
        # An FTDI adapter otherwise holds each short answer for 16 ms. Other ports have no such mode.
        with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
            port.set_low_latency_mode(True)
        number = next(
            (info.serial_number for info in list_ports.comports() if info.device == port.port), None
        )
        # Every CP2102 leaves its factory as 0001, which tells none from another.
        self.usb_serial = number if number and number.lstrip("0") not in ("", "1") else None


class SerialLink:
    """Carries bytes, and knows nothing of frames. Deadlines are on `time.monotonic`.

    Opening and closing may block, and run on a thread. An exchange does not, since each hand-over costs time.
    """

    def __init__(self, settings: PortSettings) -> None:
        self.name = str(settings.port)
        self.usb_serial: str | None = None  # The adapter's serial number, once the port has been open.
        self._address = settings.port
        self._baud = settings.baud
        self._unread = b""
        self._port: SerialPort | TcpPort | None = None
        self._worker: Worker | None = None
        self._lock: tuple[str, DeviceLock] | None = None
        self._was_open = False
        self._end_wait: Callable[[bool], None] = lambda _: None

    @property
    def is_open(self) -> bool:
        return self._port is not None

    @property
    def unread(self) -> bytes:
        """What has come and no read has taken, such as a line with no ending."""
        return self._unread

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

    async def take_unasked(self) -> bytes:
        """All that has come by now."""
        await self._receive(0.0)
        unasked, self._unread = self._unread, b""
        return unasked

    async def read_line(self, deadline_s: float) -> bytes | None:
        """The next whole line that is not blank, without its ending. None if there is none in time."""
        line = await self._read(_LINE.match, deadline_s)
        return line and line.strip()

    async def read_match(self, wanted: re.Pattern[bytes], deadline_s: float) -> bytes | None:
        """The next bytes, once they match."""
        return await self._read(wanted.match, deadline_s)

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

    async def _ready(self, port: SerialPort | TcpPort, deadline_s: float, to_write: bool = False) -> bool:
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
        address = self._address
        port = TcpPort(address) if isinstance(address, str) else SerialPort(address, self._baud, self.name)
        if self._lock is None or self._lock[0] != port.lock_key:
            self._unlock()
            lock = DeviceLock(port.lock_key)
            lock.acquire()
            self._lock = port.lock_key, lock
        self._port, self._unread, self._worker = port, b"", Worker(self.name)
        async with self._using():
            await self._worker.call(port.open, _STUCK_S)
        self.usb_serial = port.usb_serial
        self._address = _stable_name(port.lock_key) or address

    @contextlib.asynccontextmanager
    async def _using(self) -> AsyncIterator[SerialPort | TcpPort]:
        """A port that fails is dropped."""
        if (port := self._port) is None:
            raise DeviceFault("link-lost", f"{self.name} is not open")
        try:
            yield port
        except (DeviceFault, DeviceUnusable):
            await self._drop()
            raise
        except _PORT_ERRORS as error:
            self._unlock()  # The name is free for the next adapter that is plugged in.
            await self._drop()
            raise DeviceFault("link-lost", f"cannot reach {self.name}; {port.advice} ({error})") from None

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


def _stable_name(real: str) -> Path | None:
    """The name that follows the adapter, whichever number it gets when it is plugged in again."""
    return next((name for name in STABLE_NAMES.glob("*") if str(name.resolve()) == real), None)
