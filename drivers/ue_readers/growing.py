"""Follows a file that another program appends to, replaces or truncates."""

import os
import stat
import time
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hil.drivers.errors import DeviceFault, DeviceUnusable
from hil.drivers.ue_readers.base import Clock

MAX_LINE_BYTES = 2**16
_MOST_NEWS_BYTES = 2**22
_OVERLAP_BYTES = 2**14  # Holds the whole of a file of statistics that is rewritten in place.


class LineSplitter:
    """Whole lines from pieces of a stream. A line past the limit is cut to it."""

    def __init__(self) -> None:
        self.unfinished = b""

    def feed(self, data: bytes) -> list[str]:
        *lines, rest = (self.unfinished + data).split(b"\n")
        self.unfinished = rest[:MAX_LINE_BYTES]
        return [line[:MAX_LINE_BYTES].decode("utf-8-sig", "replace").rstrip() for line in lines]


class News(NamedTuple):
    """Lines whose last byte reached the file between `earliest` and `latest`."""

    lines: list[str]
    earliest: float
    latest: float
    unfinished: bool  # Part of a further line came with them.
    old: bool = False  # They were there before the first look, or are too many to have been just written.


class GrowingFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        self._looked: float | None = None
        self._rewind()

    @property
    def unfinished(self) -> str:
        """What has come of a line that has no ending yet."""
        return self._splitter.unfinished.decode(errors="replace")

    def look(self, clock: Clock) -> News:
        """What has come since the last look. Old news is the file's first line and its last few."""
        last_look, self._looked = self._looked, clock()
        try:
            if self._file is None or self._is_replaced(self._file):
                self._file = self._open()
            status = os.fstat(self._file.fileno())
            self._file.seek(self._offset - len(self._overlap))
            if self._file.read(len(self._overlap)) != self._overlap:
                self._rewind()
            old = last_look is None or status.st_size - self._offset > _MOST_NEWS_BYTES
            lines = self._skim(self._file, status.st_size) if old else []
            lines += self._read(self._file)
        except OSError as error:
            self.close()
            raise DeviceFault("link-lost", f"cannot read {self._path}: {error.strerror}") from None
        # A file that is moved into place may have been written long before.
        earliest = min(last_look or self._looked, self._looked - (time.time() - status.st_mtime))
        return News(lines, earliest, clock(), bool(self._splitter.unfinished), old)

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
        """And the old file is read to its end. Until there is a new one, a renamed file is still followed."""
        held = os.fstat(file.fileno())
        return (
            held.st_size <= self._offset
            and self._path.exists()
            and not os.path.samestat(held, self._path.stat())
        )

    def _rewind(self) -> None:
        self._offset, self._overlap, self._splitter = 0, b"", LineSplitter()

    def _skim(self, file: BinaryIO, size: int) -> list[str]:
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
