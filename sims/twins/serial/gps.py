"""A GPS receiver that speaks NMEA 0183, carried along the simulator's route."""

import collections
import datetime
import time
from functools import reduce
from operator import xor

from hil.sims.twins.air import LOG_ENTRIES
from hil.sims.twins.serial.handset import Handset
from hil.sims.twins.serial.terminal import TerminalTwin


class GpsTwin(TerminalTwin):
    """Sends GGA and RMC every `period_s`. `has_fix` may be changed; `fixes` logs time, latitude, longitude."""

    def __init__(self, handset: Handset, *, period_s: float = 0.2, seed: int = 0) -> None:
        super().__init__(baud=38_400, boot_s=0.3, seed=seed)
        self.period_s = period_s
        self.has_fix = True
        self.fixes: collections.deque[tuple[float, float, float]] = collections.deque(maxlen=LOG_ENTRIES)
        self._handset = handset
        self.after(0, self.booted)

    def receive(self, data: bytes) -> None:
        """It ignores what it is sent, such as gpsd's probes for other protocols."""

    def booted(self) -> None:
        self.now_s = time.monotonic()
        self.after(self.period_s, self.booted)
        if not self.is_sending:
            self.exchange(b"", lambda _: self.send(self._epoch()))

    def _epoch(self) -> bytes:
        now, (lat, lon) = time.time(), self._handset.position_deg()
        utc = datetime.datetime.fromtimestamp(now, datetime.UTC)
        stamp, date = f"{utc:%H%M%S.%f}"[:9], f"{utc:%d%m%y}"
        if not self.has_fix:
            return _sentences(f"GNGGA,{stamp},,,,,0,00,99.9,,,,,,", f"GNRMC,{stamp},V,,,,,,,{date},,,N")
        self.fixes.append((now, lat, lon))
        place = f"{_angle(lat, 2, 'NS')},{_angle(lon, 3, 'EW')}"
        gga = f"GNGGA,{stamp},{place},1,09,0.9,520.0,M,47.0,M,,"
        return _sentences(gga, f"GNRMC,{stamp},A,{place},,,{date},,,A")


def _angle(degrees: float, digits: int, sides: str) -> str:
    whole, minutes = divmod(round(abs(degrees) * 60, 5), 60)
    return f"{whole:0{digits}.0f}{minutes:08.5f},{sides[degrees < 0]}"


def _sentences(*bodies: str) -> bytes:
    return "".join(f"${body}*{reduce(xor, body.encode()):02X}\r\n" for body in bodies).encode()
