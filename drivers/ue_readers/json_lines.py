"""Reads measurements as JSON lines from another program's pipe."""

import asyncio
import logging
import os
import select

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hil.drivers.errors import DeviceUnusable
from hil.drivers.ue.messages import first_problem
from hil.drivers.ue_readers.base import Clock, Emit, Measurement, SignalLevel
from hil.drivers.ue_readers.logfile import MAX_LINE_BYTES, LineSplitter
from hil.drivers.ue_readers.monitor import InputMonitor

POLL_S = 0.005  # A line with no time of its own is dated to within this.
STARTING_S = 10.0  # How long a line may have waited for the agent to start.

_log = logging.getLogger(__name__)


class _Line(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    rsrp_dbm: float | None = Field(ge=-300, le=300)
    time: float | None = Field(None, ge=0, le=1e10)
    window_s: float | None = Field(None, ge=0, le=3600)
    snr_db: float | None = Field(None, ge=-300, le=300)
    lat: float | None = Field(None, ge=-90, le=90)
    lon: float | None = Field(None, ge=-180, le=180)
    cell: str | int | None = None
    clipped: bool = False
    unit: str | None = Field(None, max_length=16)


def parse_line(line: str, earliest: float, latest: float, window_s: float) -> Measurement:
    """The line was written between `earliest` and `latest`. Raises ValidationError."""
    given = _Line.model_validate_json(line)
    cell = None if given.cell is None else str(given.cell)[:64]
    level = SignalLevel(given.rsrp_dbm, given.snr_db, cell, given.clipped, given.unit, line)
    position = None if given.lat is None or given.lon is None else (given.lat, given.lon)
    window_s = window_s if given.window_s is None else given.window_s
    if given.time is None:
        return Measurement(level, latest, window_s + latest - earliest, position)
    return Measurement(level, given.time, window_s, position)


class JsonLinesReader:
    """Reads a descriptor to its end. `window_s` is for lines that give none. A bad line is skipped."""

    def __init__(self, descriptor: int, window_s: float) -> None:
        self._descriptor = descriptor
        self._window_s = window_s
        self._lines = 0
        self._monitor = InputMonitor("standard input")

    async def run(self, emit: Emit, clock: Clock) -> None:
        splitter, empty_at, ended = LineSplitter(), clock() - STARTING_S, False
        while not ended:
            polled_at, data = clock(), self._read()
            if data is None:
                empty_at = empty_at if splitter.unfinished else polled_at
                await asyncio.sleep(POLL_S)
                continue
            ended, latest = not data, clock()
            lines = splitter.feed(b"\n" if ended and splitter.unfinished else data)
            if lines:
                self._monitor.accept()
            elif splitter.unfinished:
                self._monitor.skip(splitter.unfinished.decode(errors="replace"), "a line has no end")
            parsed = (self._parse(line, empty_at, latest) for line in lines)
            if measurements := [measurement for measurement in parsed if measurement]:
                await emit(measurements)
            if len(data) < select.PIPE_BUF and not splitter.unfinished:
                empty_at = polled_at  # A pipe that was not full kept no writer waiting.
            await asyncio.sleep(0)

    async def close(self) -> None:
        if skipped := self._monitor.rejected.total():
            _log.warning("standard input: skipped %d of %d lines", skipped, self._lines)

    def _read(self) -> bytes | None:
        try:
            ready = select.select([self._descriptor], (), (), 0)[0]
            return os.read(self._descriptor, MAX_LINE_BYTES) if ready else None
        except OSError as error:
            raise DeviceUnusable(f"cannot read standard input: {error.strerror}") from None

    def _parse(self, line: str, earliest: float, latest: float) -> Measurement | None:
        self._lines += 1
        try:
            return parse_line(line, earliest, latest, self._window_s) if line else None
        except ValidationError as error:
            self._monitor.reject(line, first_problem(error), self._lines)
            return None
