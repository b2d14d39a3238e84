"""srsUE's metrics file, CSV or JSON. srsUE buffers it, so a row is dated by its content and not by its arrival."""

import asyncio
import math
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from hil.drivers.errors import DeviceFault
from hil.drivers.sources.base import Clock, Emit, Level, Measurement
from hil.drivers.sources.growing import GrowingFile, News

POLL_S = 0.02
WRITING_S = 0.02  # Allowed from the end of a period until its row is stamped or written.
LOST_PER_ROW_S = 0.005  # The CSV's clock sums whole milliseconds and leaves out the time spent reporting.
_MOST_OBJECT_LINES = 5000
_MOST_STRANGE_LINES = 500


class _Row(NamedTuple):
    start_s: float
    end_s: float
    level: Level


class CsvMetrics:
    """`time` counts milliseconds from srsUE's start, so each burst of rows is dated back from its last."""

    def __init__(self, carrier: int) -> None:
        self._carrier = carrier
        self._columns: list[str] = []
        self._last_s: float | None = None

    def read(self, news: News) -> list[Measurement]:
        measurements: list[Measurement] = []
        rows: list[_Row] = []
        for line in news.lines:
            fields = line.split(";")
            row = dict(zip(self._columns, fields, strict=False))
            end_ms = _number(row.get("time"))
            is_header = {"time", "rsrp"} <= set(fields)
            is_ours = len(fields) >= len(self._columns) and _number(row.get("cc", 0)) == self._carrier
            restarted = is_ours and end_ms is not None and end_ms / 1e3 < (self._last_s or 0)
            if is_header or line == "#eof" or restarted:
                measurements += _dated(rows, news, flushed_later=True)
                rows, self._last_s = [], 0.0
                self._columns = fields if is_header else self._columns
            if is_ours and end_ms is not None:
                if self._last_s is not None and end_ms / 1e3 > self._last_s:
                    connected = _number(row.get("is_attached")) != 0
                    rows.append(_Row(self._last_s, end_ms / 1e3, _level(row if connected else {}, line)))
                self._last_s = end_ms / 1e3
        return measurements + _dated(rows, news, flushed_later=news.unfinished)


def _dated(rows: list[_Row], news: News, flushed_later: bool) -> list[Measurement]:
    """With `flushed_later`, it was not the last row that made srsUE write, but what came up to a period after."""
    if not rows:
        return []
    last = rows[-1]
    earliest = news.earliest - WRITING_S - flushed_later * (last.end_s - last.start_s + LOST_PER_ROW_S)
    return [
        Measurement.between(
            row.level,
            earliest - (last.end_s - row.start_s) - (len(rows) - index) * LOST_PER_ROW_S,
            news.latest - (last.end_s - row.end_s),
        )
        for index, row in enumerate(rows)
    ]


class JsonMetrics:
    """A run of objects over many lines. Each has a Unix time stamp, and covers the time since the one before."""

    def __init__(self, carrier: int) -> None:
        self._carrier = carrier
        self._lines: list[str] = []
        self._last_time: float | None = None

    def read(self, news: News) -> list[Measurement]:
        measurements = []
        for line in news.lines:
            if line.startswith("{") or len(self._lines) > _MOST_OBJECT_LINES:
                self._lines = []
            self._lines.append(line)
            if line.startswith(("{", "}")) and line.endswith("}") and (found := self._measurement()):
                measurements.append(found)
        return measurements

    def _measurement(self) -> Measurement | None:
        try:
            metrics = orjson.loads("".join(self._lines))
        except orjson.JSONDecodeError:
            return None
        end = _number(metrics.get("timestamp"))
        if end is None or metrics.get("type", "metrics") != "metrics":
            return None
        start, self._last_time = self._last_time, end
        if start is None or start >= end:
            return None
        try:
            carrier = dict(metrics["carrier_list"][self._carrier]["carrier_container"])
        except (LookupError, TypeError, ValueError):
            carrier = {}
        return Measurement.between(_level(carrier, orjson.dumps(carrier).decode()), start - WRITING_S, end)


def _level(values: dict[str, Any], raw: str) -> Level:
    """srsUE writes 0 for a power that it has not measured. Its scale is relative until calibrated."""
    rsrp, pci, earfcn = (_number(values.get(key)) for key in ("rsrp", "pci", "earfcn"))
    if not rsrp or abs(rsrp) > 200:
        return Level(unit="dB", raw=raw)
    cell = None if pci is None else f"PCI {pci:g}" + ("" if earfcn is None else f" EARFCN {earfcn:.7g}")
    return Level(rsrp, _number(values.get("dl_snr")), cell, unit="dB", raw=raw)


def _number(value: Any) -> float | None:
    try:
        return float(value) if math.fabs(float(value)) < 1e12 else None
    except (TypeError, ValueError):
        return None


class Srsue:
    """Rows that are in the file at the start are not reported."""

    def __init__(self, path: Path, carrier: int = 0) -> None:
        self._path = path
        self._file = GrowingFile(path)
        self._forms = (CsvMetrics(carrier), JsonMetrics(carrier))  # Each finds nothing in the other's lines.
        self._carrier = carrier

    async def run(self, emit: Emit, clock: Clock) -> None:
        strange_lines = 0
        while strange_lines < _MOST_STRANGE_LINES:
            news = self._file.look(clock)
            found = [measurement for form in self._forms for measurement in form.read(news)]
            strange_lines = 0 if found else strange_lines + len(news.lines)
            if found and not news.old:
                await emit(found)
            await asyncio.sleep(POLL_S)
        raise DeviceFault("corrupted", f"{self._path} holds no srsUE metrics for carrier {self._carrier}")

    async def close(self) -> None:
        self._file.close()
