"""Reads measurements from a log file that another program appends to, replaces or truncates."""

import asyncio
import os
import stat
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.ue_readers.base import Clock, Emit, Measurement
from hil.drivers.ue_readers.monitor import InputMonitor

POLL_S = 0.02  # A line's time is uncertain by this much, which widens its window.
MAX_LINE_BYTES = 2**16  # Far over any real line. It bounds the memory that binary input takes.
_MOST_NEW_BYTES = 2**22  # More than this between two polls was not written just now.
_OVERLAP_BYTES = 2**14  # Holds the whole of a file of statistics that is rewritten in place.


class LineSplitter:
    """Whole lines from pieces of a stream. A line past the limit is cut to it."""

    def __init__(self) -> None:
        self.unfinished = b""

    def feed(self, data: bytes) -> list[str]:
        """The lines that this piece completes, without their endings."""
        *lines, rest = (self.unfinished + data).split(b"\n")
        self.unfinished = rest[:MAX_LINE_BYTES]
        return [line[:MAX_LINE_BYTES].decode("utf-8-sig", "replace").rstrip() for line in lines]


class NewLines(NamedTuple):
    """Lines whose last byte reached the file between `earliest` and `latest`."""

    lines: list[str]
    earliest: float
    latest: float
    unfinished: str  # What has come of a further line.
    old: bool = False  # They were there before the first poll, or are too many to have been just written.


class FileTail:
    """Reads a file's new lines, as `tail -F` does, and bounds when they were written."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._polled_at: float | None = None
        self._rewind()

    def poll(self, clock: Clock) -> NewLines:
        """What was written since the last poll. Of a large `old` file, only the first line and the last few."""
        last_poll, self._polled_at = self._polled_at, clock()
        try:
            if self._file is None or self._is_replaced(self._file):
                self._file = self._open()
            status = os.fstat(self._file.fileno())
            self._file.seek(self._offset - len(self._overlap))
            if self._file.read(len(self._overlap)) != self._overlap:
                self._rewind()
            old = last_poll is None or status.st_size - self._offset > _MOST_NEW_BYTES
            lines = self._skip_to_tail(self._file, status.st_size) if old else []
            lines += self._read(self._file)
        except OSError as error:
            self.close()
            raise DeviceFault("link-lost", f"cannot read {self._path}: {error.strerror}") from None
        # A file that is moved into place may have been written long before.
        earliest = min(last_poll or self._polled_at, self._polled_at - (time.time() - status.st_mtime))
        return NewLines(lines, earliest, clock(), self._splitter.unfinished.decode(errors="replace"), old)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _open(self) -> BinaryIO:
        self.close()
        if not stat.S_ISREG(self._path.stat().st_mode):
            raise DeviceUnusable(f"{self._path} is not a plain file")
        self._rewind()
        return self._path.open("rb", buffering=0)

    def _is_replaced(self, file: BinaryIO) -> bool:
        """Whether the open file is read to its end and another has its name. Until then it is still followed."""
        held = os.fstat(file.fileno())
        is_read = held.st_size <= self._offset
        return is_read and self._path.exists() and not os.path.samestat(held, self._path.stat())

    def _rewind(self) -> None:
        self._offset, self._overlap, self._splitter = 0, b"", LineSplitter()

    def _skip_to_tail(self, file: BinaryIO, size: int) -> list[str]:
        if size <= 2 * MAX_LINE_BYTES:
            return []
        self._rewind()
        file.seek(0)
        first = LineSplitter().feed(file.read(MAX_LINE_BYTES).strip(b"\0"))[:1]
        file.seek(size - MAX_LINE_BYTES)
        self._offset = size - MAX_LINE_BYTES + file.read(MAX_LINE_BYTES).find(b"\n") + 1
        return first

    def _read(self, file: BinaryIO) -> list[str]:
        file.seek(self._offset)
        data = file.read()
        self._offset += len(data)
        self._overlap = (self._overlap + data)[-_OVERLAP_BYTES:]
        # A writer whose file was truncated under it leaves a hole.
        return self._splitter.feed(data.replace(b"\0", b""))


class LogFormat(Protocol):
    """Finds measurements in a file's new lines. `expected` says what it looks for."""

    expected: str

    def read(self, batch: NewLines) -> list[Measurement]:
        """The measurements that these lines complete, dated on the UE's clock."""


class LogFileReader:
    """Follows a file in any of these formats. What it holds at the start is checked, but not reported."""

    def __init__(self, path: Path, *formats: LogFormat) -> None:
        self._file = FileTail(path)
        self._formats = formats
        self._monitor = InputMonitor(str(path))

    async def run(self, emit: Emit, clock: Clock) -> None:
        while True:
            batch = self._file.poll(clock)
            found = [measurement for form in self._formats for measurement in form.read(batch)]
            for measurement in found:
                self._monitor.observe(measurement.level)
            if not found:
                for line in filter(None, batch.lines or [batch.unfinished]):
                    self._monitor.skip(
                        line, "expected " + " or ".join(form.expected for form in self._formats)
                    )
            elif not batch.old:
                await emit(found)
            await asyncio.sleep(POLL_S)

    async def close(self) -> None:
        self._file.close()
