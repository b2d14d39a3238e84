"""A source that reads another program's file as it is written."""

import asyncio
from pathlib import Path
from typing import Protocol

from hil.drivers.ue_readers.base import Clock, Emit, Measurement
from hil.drivers.ue_readers.growing import GrowingFile, News
from hil.drivers.ue_readers.monitor import InputMonitor

POLL_S = 0.02


class LogFormat(Protocol):
    """Finds measurements in a file's new lines. `expected` says what it looks for."""

    expected: str

    def read(self, news: News) -> list[Measurement]: ...


class LogFile:
    """What is in the file at the start is checked, but not reported."""

    def __init__(self, path: Path, log_format: LogFormat) -> None:
        self._file = GrowingFile(path)
        self._format = log_format
        self._monitor = InputMonitor(str(path))

    async def run(self, emit: Emit, clock: Clock) -> None:
        while True:
            news = self._file.look(clock)
            found = self._format.read(news)
            for measurement in found:
                self._monitor.note(measurement.level)
            if not found:
                for line in filter(None, news.lines or [self._file.unfinished]):
                    self._monitor.pass_over(line, f"expected {self._format.expected}")
            elif not news.old:
                await emit(found)
            await asyncio.sleep(POLL_S)

    async def close(self) -> None:
        self._file.close()
