"""srsUE's metrics file, CSV or JSON. srsUE buffers it, so a row is dated by its content and not by its arrival."""

import csv
import math
from typing import Any, NamedTuple

import orjson

from hil.drivers.ue_readers.base import Measurement, SignalLevel
from hil.drivers.ue_readers.logfile import NewLines

WRITING_S = 0.02  # Allowed from the end of a period until its row is stamped or written.
LOST_PER_ROW_S = 0.005  # The CSV's clock sums whole milliseconds and leaves out the time spent reporting.
_MOST_OBJECT_LINES = 5000  # Bounds the memory that a file which is not JSON takes.
_SEPARATORS = ";,\t"  # srsUE writes the first, and its forks the others.
_FIRST_NR_ARFCN = 100_000  # LTE's bands are numbered below this, and NR's above.


class _Row(NamedTuple):
    start_s: float
    end_s: float
    level: SignalLevel


class CsvMetrics:
    """The CSV form. `time` counts ms from srsUE's start, so each burst of rows is dated back from its last."""

    def __init__(self, carrier: int) -> None:
        self._carrier = carrier
        self.expected = f"srsUE's metrics for carrier {carrier}, under a header with time and rsrp"
        self._columns: list[str] = []
        self._separator = ";"
        self._last_s: float | None = None

    def read(self, batch: NewLines) -> list[Measurement]:
        measurements: list[Measurement] = []
        rows: list[_Row] = []
        for line in batch.lines:
            is_header = self._read_header(line)
            fields = _fields(line, self._separator)
            row = dict(zip(self._columns, fields, strict=False))
            end_ms = _number(row.get("time"))
            # Among commas a surplus field may be half of a number, which would shift the columns.
            shifted = self._separator == "," and any(fields[len(self._columns) :])
            is_whole = len(fields) >= len(self._columns) and not shifted
            is_ours = is_whole and _number(row.get("cc", 0)) == self._carrier
            restarted = is_ours and end_ms is not None and end_ms / 1e3 < (self._last_s or 0)
            if is_header or line == "#eof" or restarted:
                measurements += _dated(rows, batch, flushed_later=True)
                rows, self._last_s = [], 0.0
            if is_ours and end_ms is not None:
                if self._last_s is not None and end_ms / 1e3 > self._last_s:
                    rows.append(_Row(self._last_s, end_ms / 1e3, _level(row if _is_live(row) else {}, line)))
                self._last_s = end_ms / 1e3
        return measurements + _dated(rows, batch, flushed_later=bool(batch.unfinished))

    def _read_header(self, line: str) -> bool:
        """Take the columns and their separator from the line, if it is a header."""
        for separator in _SEPARATORS:
            if {"time", "rsrp"} <= set(columns := _fields(line.lower(), separator)):
                self._columns, self._separator = columns, separator
                return True
        return False


def _fields(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line.replace("\r", " ")], delimiter=separator))]


def _is_live(row: dict[str, str]) -> bool:
    """`is_attached` is the LTE stack's state even in an NR carrier's row, so in 5G SA it is always 0."""
    channel = _number(row.get("earfcn"))
    is_nr = channel is not None and not 0 < channel < _FIRST_NR_ARFCN
    return is_nr or _number(row.get("is_attached")) != 0


def _dated(rows: list[_Row], batch: NewLines, flushed_later: bool) -> list[Measurement]:
    """With `flushed_later`, it was not the last row that made srsUE write, but what came up to a period after."""
    if not rows:
        return []
    last = rows[-1]
    earliest = batch.earliest - WRITING_S - flushed_later * (last.end_s - last.start_s + LOST_PER_ROW_S)
    return [
        Measurement.between(
            row.level,
            earliest - (last.end_s - row.start_s) - (len(rows) - index) * LOST_PER_ROW_S,
            batch.latest - (last.end_s - row.end_s),
        )
        for index, row in enumerate(rows)
    ]


class JsonMetrics:
    """The JSON form: objects over many lines. Each has a Unix stamp, and covers the time since the last."""

    def __init__(self, carrier: int) -> None:
        self._carrier = carrier
        self.expected = "as JSON"
        self._lines: list[str] = []
        self._last_time: float | None = None

    def read(self, batch: NewLines) -> list[Measurement]:
        measurements = []
        for line in batch.lines:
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
            problem = "it lacks that carrier. The JSON lists LTE carriers only, so for NR use the CSV"
            level = SignalLevel(unit="dB", raw=orjson.dumps(metrics).decode(), problem=problem)
        else:
            level = _level(carrier, orjson.dumps(carrier).decode())
        return Measurement.between(level, start - WRITING_S, end)


def _level(values: dict[str, Any], raw: str) -> SignalLevel:
    """srsUE writes 0 for a power that it has not measured. Its scale is relative until calibrated."""
    rsrp, pci, earfcn = (_number(values.get(key)) for key in ("rsrp", "pci", "earfcn"))
    if not rsrp or abs(rsrp) > 200:
        return SignalLevel(unit="dB", raw=raw)
    cell = None if pci is None else f"PCI {pci:g}" + ("" if earfcn is None else f" EARFCN {earfcn:.7g}")
    return SignalLevel(rsrp, _number(values.get("dl_snr")), cell, unit="dB", raw=raw)


def _number(value: Any) -> float | None:
    try:
        return float(value) if math.fabs(float(value)) < 1e12 else None
    except (TypeError, ValueError):
        return None
