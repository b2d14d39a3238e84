"""The MAC statistics of OpenAirInterface's gNB, which average the RSRP that each UE has reported to it."""

import collections
import re

from hil.drivers.ue_readers.base import Measurement, SignalLevel
from hil.drivers.ue_readers.logfile import NewLines

PERIOD_S = 1.28  # The gNB prints its averages, and starts them anew, every 128 frames.
_SCALE_DBM = (-140, -44)  # The ends of a UE's L1-RSRP report, TS 38.133 table 10.1.6.1-1.
_UE = re.compile(r"\bRNTI ([0-9a-f]{4})\b.* PH -?\d+ dB", re.IGNORECASE)
_AVERAGE = re.compile(r"average RSRP (-?\d{1,3}) \((\d{1,9}) meas\)")


class MacStatistics:
    """Reads the UE with this `rnti`. With none it reads the only UE in sync, whose RNTI may change."""

    def __init__(self, rnti: str | None = None) -> None:
        self._rnti = rnti
        self.expected = f"OpenAirInterface's line 'UE RNTI {rnti or 'xxxx'} ... average RSRP'"
        self._printed: dict[str, float] = {}  # The earliest that each UE's last line may have been written.

    def read(self, batch: NewLines) -> list[Measurement]:
        lines = [
            (found[1].lower(), line)
            for line in batch.lines
            if (found := _UE.search(line)) and self._rnti in (None, found[1].lower())
        ]
        lines = [(rnti, line) for rnti, line in lines if "out-of-sync" not in line] or lines
        if not lines:
            return []
        left = collections.Counter(rnti for rnti, _ in lines)
        in_sync = {rnti for rnti, line in lines if "out-of-sync" not in line}
        # The lines of one print may come in separate polls, so a UE counts until it has missed one.
        recent = {rnti: at for rnti, at in self._printed.items() if at > batch.earliest - 1.5 * PERIOD_S}
        active = in_sync | recent.keys()
        measurements = []
        for rnti, line in lines:
            # A burst holds several periods, and a gNB on a simulated radio runs slower than the clock.
            start = min(batch.earliest - left[rnti] * PERIOD_S, self._printed.get(rnti, batch.earliest))
            left[rnti] -= 1
            several = SignalLevel(raw=line, problem="the gNB serves several UEs, so name one with --rnti")
            level = several if len(active) > 1 else _level(rnti, line)
            measurements.append(Measurement.between(level, start, batch.latest))
        self._printed = recent | dict.fromkeys(in_sync, batch.earliest)
        return measurements


def _level(rnti: str, line: str) -> SignalLevel:
    """With no report from the UE, a release either leaves the average out or prints 0."""
    average = _AVERAGE.search(line)
    if "RSRP" not in line or "out-of-sync" in line or (average and not int(average[2])):
        return SignalLevel(raw=line)
    if not average or not -157 <= int(average[1]) <= -30:
        return SignalLevel(raw=line, problem="its average is no RSRP in dBm")
    rsrp_dbm = int(average[1])
    return SignalLevel(float(rsrp_dbm), cell=f"RNTI {rnti}", clipped=rsrp_dbm in _SCALE_DBM, raw=line)
