"""Reads measurements from another program's file as it is written."""

import asyncio
from pathlib import Path
from typing import Protocol

from hil.drivers.ue_readers.base import Clock, Emit, Measurement
from hil.drivers.ue_readers.monitor import InputMonitor
from hil.drivers.ue_readers.tail import FileTail, NewLines

POLL_S = 0.02  # A line's time is uncertain by this much, which widens its window.


class LogFormat(Protocol):
    """Finds measurements in a file's new lines. `expected` says what it looks for."""

    expected: str

    def read(self, batch: NewLines) -> list[Measurement]:
        """The measurements that these lines complete, dated on the UE's clock."""


class LogFile:
    """Follows a file in some `LogFormat`. What it holds at the start is checked, but not reported."""

    def __init__(self, path: Path, log_format: LogFormat) -> None:
        self._file = FileTail(path)
        self._format = log_format
        self._monitor = InputMonitor(str(path))

    async def run(self, emit: Emit, clock: Clock) -> None:
        while True:
            batch = self._file.poll(clock)
            found = self._format.read(batch)
            for measurement in found:
                self._monitor.observe(measurement.level)
            if not found:
                for line in filter(None, batch.lines or [self._file.unfinished]):
                    self._monitor.skip(line, f"expected {self._format.expected}")
            elif not batch.old:
                await emit(found)
            await asyncio.sleep(POLL_S)

    async def close(self) -> None:
        self._file.close()
