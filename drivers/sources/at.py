"""Reads modems' answers to `AT+CESQ` (3GPP TS 27.007) and to Quectel's `AT+QENG="servingcell"`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hil.drivers.sources.base import Level

Rat = Literal["lte", "nr"]
# What Quectel's LTE SINR field means depends on the model: dB = scale * field + offset.
LTE_SINR_SCALES = {"db": (1.0, 0.0), "x/5-20": (0.2, -20.0), "2x-20": (2.0, -20.0)}
_RSRP_DBM = {"lte": (-140, -44), "nr": (-156, -31)}
_SINR_DB = (-23, 40)


@dataclass(frozen=True)
class Cesq:
    """An index is a bin of 1 dB, and its value is the bin's lower edge."""

    rat: Rat | None = None
    command = "AT+CESQ"
    prefix = "+CESQ:"

    def parse(self, lines: Sequence[str]) -> Level:
        """`lines` are those of one answer that start with the prefix."""
        fields = _fields(lines[-1])
        if len(fields) < 6 or None in map(_integer, fields):
            return Level(raw=lines[-1])
        lte, _, nr, sinr = [*map(int, fields[5:]), 255, 255, 255][:4]
        levels: dict[Rat, Level] = {}
        if 0 <= lte <= 97:
            levels["lte"] = Level(lte - 141.0, cell="LTE", clipped=lte in (0, 97))
        if 0 <= nr <= 126:
            snr_db = sinr / 2 - 23.5 if 0 < sinr < 127 else None
            levels["nr"] = Level(nr - 157.0, snr_db, "NR", clipped=nr in (0, 126))
        return replace(_choose(levels, self.rat), raw=lines[-1])


class _Layout(NamedTuple):
    """Positions count from the field that names the radio technology."""

    rat: Rat
    cell_id: int | None
    pci: int
    rsrp: int
    sinr: int


_LAYOUTS = {
    "LTE": _Layout("lte", 4, 5, 11, 14),
    "NR5G-SA": _Layout("nr", 4, 5, 10, 12),
    "NR5G-NSA": _Layout("nr", None, 3, 4, 5),
}


@dataclass(frozen=True)
class Qeng:
    """With no `lte_sinr` scale, LTE's SINR is left out."""

    rat: Rat | None = None
    lte_sinr: str | None = None
    command = 'AT+QENG="servingcell"'
    prefix = "+QENG:"

    def parse(self, lines: Sequence[str]) -> Level:
        """`lines` are those of one answer that start with the prefix."""
        levels: dict[Rat, Level] = {}
        for fields in map(_fields, lines):
            if fields[0] == "servingcell":
                levels, fields = {}, fields[2:]
            if fields and (layout := _LAYOUTS.get(fields[0])) and (level := self._level(fields, layout)):
                levels[layout.rat] = level
        return replace(_choose(levels, self.rat), raw="\n".join(lines))

    def _level(self, fields: list[str], layout: _Layout) -> Level | None:
        if layout.cell_id and len(fields) > 1 and re.fullmatch("[0-9]{3}", fields[1]):
            fields = [
                fields[0],
                "",
                *fields[1:],
            ]  # The country code, where most firmware has the duplex mode.
        # A line that ends at its RSRP may have been cut in the middle of it.
        rsrp_dbm = _integer(fields[layout.rsrp]) if len(fields) > layout.rsrp + 1 else None
        lowest, highest = _RSRP_DBM[layout.rat]
        if rsrp_dbm is None or not lowest <= rsrp_dbm <= highest:
            return None
        cell = f"{layout.rat.upper()} PCI {fields[layout.pci][:8]}"
        cell += f" ID {fields[layout.cell_id][:16]}" if layout.cell_id else ""
        return Level(float(rsrp_dbm), self._snr_db(fields, layout), cell, rsrp_dbm in (lowest, highest))

    def _snr_db(self, fields: list[str], layout: _Layout) -> float | None:
        form = "db" if layout.rat == "nr" else self.lte_sinr
        sinr = _integer(fields[layout.sinr]) if len(fields) > layout.sinr else None
        if form is None or sinr is None:
            return None
        scale, offset_db = LTE_SINR_SCALES[form]
        snr_db = round(scale * sinr + offset_db, 1)
        return snr_db if _SINR_DB[0] <= snr_db <= _SINR_DB[1] else None


def _choose(levels: dict[Rat, Level], rat: Rat | None) -> Level:
    return (levels.get(rat) if rat else levels.get("nr") or levels.get("lte")) or Level()


def _fields(line: str) -> list[str]:
    return [field.strip(' "') for field in line.partition(":")[2].split(",")]


def _integer(field: str) -> int | None:
    return int(field) if re.fullmatch("-?[0-9]{1,6}", field) else None
