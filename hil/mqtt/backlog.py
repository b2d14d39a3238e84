"""Reads a run's growing files in batches of lines, and remembers how far the broker has acknowledged."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import orjson

OFFSETS_FILE = "mqtt-offsets.json"
REPEAT_S = 5.0  # What a broker acknowledged this long before it crashed, it has probably passed on.
IDLE_S = 30.0  # A campaign has thousands of files, so reads skip those that have not grown for this long.
RESCAN_S = 0.5  # How often the skipped files are checked.
_COUNTING_BYTES = 1 << 20


class _Offset(NamedTuple):
    offset: int = 0
    lines: int = 0


class LineBatch(NamedTuple):
    """Lines as a JSON array, where they end in each file, and whether they reached the size limit."""

    payload: bytes
    ends: dict[str, _Offset]
    full: bool


class LineFollower:
    """Follows the append-only files in a directory that end in `suffix`, whole lines at a time."""

    def __init__(self, directory: Path, suffix: str, saved: dict[str, list[int]]) -> None:
        self._directory = directory
        self._suffix = suffix
        positions = {name: _Offset(*position) for name, position in saved.items()}
        self.acknowledged = {name: at for name, at in positions.items() if self._starts_line(name, at.offset)}
        self._finished: set[str] = set()
        self._growing: dict[str, float] = {}  # The files that every read looks at, and when each last grew.
        self._listed_mtime_ns = 0
        self._next_rescan = 0.0
        self._recent: deque[tuple[float, str, _Offset]] = deque()

    def finish(self, name: str) -> None:
        """The file is complete, so stop looking at it once it has been sent."""
        self._finished.add(name)
        self._growing[name] = time.monotonic()

    def rescan(self, skipped: Collection[str] = ()) -> None:
        """Make the next reads find every line that is on disk now, but for those in the `skipped` files."""
        with contextlib.suppress(FileNotFoundError), os.scandir(self._directory) as entries:
            self._listed_mtime_ns = self._directory.stat().st_mtime_ns
            names = {entry.name for entry in entries if entry.name.endswith(self._suffix)}
            for name in sorted(names.difference(self._growing, skipped)):
                sent = self.acknowledged.get(name)
                if not sent or (self._directory / name).stat().st_size > sent.offset:
                    self._growing[name] = time.monotonic()

    def read(self, limit_bytes: int) -> LineBatch | None:
        """The next lines as a JSON array, which passes `limit_bytes` by one line at most."""
        self._discover()
        pieces, ends = [], {}
        for name, grew in list(self._growing.items()):
            start = self.acknowledged.get(name, _Offset())
            if piece := self._whole_lines(name, start.offset, limit_bytes):
                self._growing[name] = time.monotonic()
                pieces.append(piece)
                ends[name] = _Offset(start.offset + len(piece), start.lines + piece.count(b"\n"))
                limit_bytes -= len(piece)
                if limit_bytes <= 0:
                    break
            elif name in self._finished or time.monotonic() - grew > IDLE_S:
                del self._growing[name]
        if not pieces:
            return None
        return LineBatch(b"[%b]" % b"".join(pieces)[:-1].replace(b"\n", b","), ends, limit_bytes <= 0)

    def acknowledge(self, batch: LineBatch) -> None:
        """Move past a batch. Until then, `read` gives the same lines again."""
        now = time.monotonic()
        self._recent.extend((now, name, self.acknowledged.get(name, _Offset())) for name in batch.ends)
        while self._recent[0][0] < now - REPEAT_S:
            self._recent.popleft()
        self.acknowledged.update(batch.ends)

    def rewind(self) -> None:
        """Take back the last `REPEAT_S` of acknowledgements, which a broker that crashed may not have honoured."""
        while self._recent:
            _, name, self.acknowledged[name] = self._recent.pop()
            self._growing[name] = time.monotonic()

    def count(self) -> tuple[int, int]:
        """How many lines are acknowledged, and how many whole lines are not."""
        self.rescan()
        waiting = 0
        for name in self._growing:
            offset = self.acknowledged.get(name, _Offset()).offset
            while piece := self._whole_lines(name, offset, _COUNTING_BYTES):
                offset += len(piece)
                waiting += piece.count(b"\n")
        return sum(position.lines for position in self.acknowledged.values()), waiting

    def _discover(self) -> None:
        # The timed scan finds what the directory's coarse time stamp hides, and idle files that grow again.
        if time.monotonic() >= self._next_rescan:
            self._next_rescan = time.monotonic() + RESCAN_S
            self.rescan(skipped=self._finished)
        elif self._directory.is_dir() and self._directory.stat().st_mtime_ns != self._listed_mtime_ns:
            self.rescan(skipped=self.acknowledged)

    def _whole_lines(self, name: str, offset: int, limit_bytes: int) -> bytes:
        try:
            with (self._directory / name).open("rb") as file:
                file.seek(offset)
                data = file.read(limit_bytes - 1) + file.readline()
        except FileNotFoundError:
            return b""
        return data[: data.rfind(b"\n") + 1]

    def _starts_line(self, name: str, offset: int) -> bool:
        """After a power cut, a file may be shorter than what was sent of it."""
        return offset > 0 and self._whole_lines(name, offset - 1, 1) == b"\n"


class Backlog:
    """A run's steps and events, continued from the offsets saved in its folder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / OFFSETS_FILE
        try:
            self._saved = self._path.read_bytes()
            offsets = orjson.loads(self._saved)
        except (FileNotFoundError, orjson.JSONDecodeError):
            self._saved, offsets = b"", {}
        self.steps = LineFollower(folder / "steps", ".jsonl", offsets.get("steps", {}))
        self.events = LineFollower(folder, "events.jsonl", offsets.get("events", {}))

    def save(self) -> None:
        """Write the acknowledged offsets to the run's folder, if they have changed."""
        offsets = {"steps": self.steps.acknowledged, "events": self.events.acknowledged}
        content = orjson.dumps(offsets, default=list)
        if content == self._saved:
            return
        # Stale offsets only repeat steps, so a full disk is no reason to stop publishing.
        with contextlib.suppress(OSError):
            draft = self._path.with_name(f".{OFFSETS_FILE}")
            draft.write_bytes(content)
            draft.replace(self._path)
            self._saved = content
