"""Where the UE is and was, from gpsd or from a receiver's NMEA sentences."""

import asyncio
import collections
import contextlib
import datetime
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import orjson
import pynmea2

from hil.drivers.errors import DeviceFault
from hil.drivers.serial.link import PortSettings, SerialLink
from hil.drivers.ue_readers.base import Clock, Emit, Measurement, SignalLevel
from hil.drivers.ue_readers.monitor import InputMonitor

STALE_S = 2.0  # How long a fix is used: two periods of an ordinary receiver.
SILENCE_S = 5.0  # A receiver that gives no position for this long has failed.
_DAY_S = 86_400
_KEPT_FIXES = 6000  # Ten minutes at 10 Hz, for measurements that are read late.
_LAGS_COMPARED = 50  # The quickest of these fixes is taken to have had no delay.
_ESTIMATED_STATUSES = (5, 8)  # gpsd's dead reckoning and simulation.


class GnssFix(NamedTuple):
    """Latitude and longitude in degrees, or None if the receiver says that it has no fix."""

    position: tuple[float, float] | None
    utc_s: float | None = None  # The receiver's time of day.


def parse_nmea(line: str) -> GnssFix | None:
    """None for anything but a valid RMC or GGA sentence."""
    if line[3:7] not in ("RMC,", "GGA,") or line[1:2] == "P":
        return None
    try:
        sentence = pynmea2.parse(line, check=True)
        if isinstance(sentence, pynmea2.RMC):
            # Mode E is dead reckoning, M a typed position and S a simulated one.
            fixed = sentence.status == "A" and sentence.data[11:12] not in (["E"], ["M"], ["N"], ["S"])
        else:
            fixed = sentence.gps_qual in range(1, 6)
        placed = sentence.lat and sentence.lon and sentence.lat_dir in ("N", "S")
        if not (fixed and placed and sentence.lon_dir in ("E", "W")):
            return GnssFix(None)
        return _fix(sentence.latitude, sentence.longitude, sentence.timestamp)
    except (ValueError, OverflowError, AttributeError):
        return None


def parse_gpsd(line: bytes) -> GnssFix | None:
    """None for anything but a TPV report that says something of the position."""
    try:
        report = orjson.loads(line)
        match report:
            case {"class": "TPV", "mode": 2 | 3, "lat": float() | int(), "lon": float() | int()}:
                if report.get("status") in _ESTIMATED_STATUSES:
                    return GnssFix(None)
                stamp = datetime.datetime.fromisoformat(report["time"]).time() if "time" in report else None
                return _fix(report["lat"], report["lon"], stamp)
            case {"class": "TPV", "mode": 0 | 1}:
                return GnssFix(None)
    except (ValueError, TypeError):
        pass
    return None


def _fix(lat: float, lon: float, stamp: object) -> GnssFix | None:
    if abs(lat) > 90 or abs(lon) > 180:
        return None
    if not isinstance(stamp, datetime.time):
        return GnssFix((lat, lon))
    return GnssFix((lat, lon), 3600 * stamp.hour + 60 * stamp.minute + stamp.second + stamp.microsecond / 1e6)


class PositionHistory:
    """The last minutes' fixes, on the UE's clock. As a reader, it reports each one with no power."""

    def __init__(self) -> None:
        self._fixes: collections.deque[tuple[float, GnssFix]] = collections.deque(maxlen=_KEPT_FIXES)
        self._lags_s: collections.deque[float] = collections.deque(maxlen=_LAGS_COMPARED)
        self._moved = asyncio.Event()

    def add(self, fix: GnssFix, received: float) -> None:
        """A fix that repeats the last one's time is ignored. One that was delayed is dated back."""
        if fix.utc_s is not None:
            if self._fixes and self._fixes[-1][1].utc_s == fix.utc_s:
                return
            lag_s = received - fix.utc_s
            self._lags_s.append(lag_s)
            received -= max(math.remainder(lag_s - other_s, _DAY_S) for other_s in self._lags_s)
        self._fixes.append((received, fix))
        if fix.position:
            self._moved.set()

    def at(self, moment: float) -> tuple[float, float] | None:
        """Latitude and longitude at this Unix time. None without a fresh fix."""
        for fixed, fix in reversed(self._fixes):
            if fixed <= moment:
                return fix.position if moment - fixed <= STALE_S else None
        return None

    def forget(self) -> None:
        """Discard every fix, after the clock was set."""
        self._fixes.clear()
        self._lags_s.clear()

    async def run(self, emit: Emit, clock: Clock) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STALE_S):
                    await self._moved.wait()
            moment = self._fixes[-1][0] if self._moved.is_set() and self._fixes else clock()
            self._moved.clear()
            await emit([Measurement(SignalLevel(), moment, 0.0)])

    async def close(self) -> None:
        return


class NmeaReceiver:
    """A GNSS receiver that sends NMEA sentences on a serial port."""

    def __init__(self, port: PortSettings) -> None:
        self._link = SerialLink(port)
        self._monitor = InputMonitor(self._link.name)

    async def run(self, found: Callable[[GnssFix], None]) -> None:
        """Pass each fix to `found`, until a `DeviceFault`."""
        if not self._link.is_open:
            await self._link.open()
        deadline_s = time.monotonic() + SILENCE_S
        while line := await self._link.read_line(deadline_s):
            # Binary messages may come before the sentence on the same line.
            if fix := parse_nmea(line[line.rfind(b"$") :].decode("ascii", "replace")):
                deadline_s = time.monotonic() + SILENCE_S
                self._monitor.accept()
                found(fix)
                continue
            self._skip(line)
            if time.monotonic() > deadline_s:
                break
        if unfinished := self._link.unread.strip():
            self._skip(unfinished)
        raise DeviceFault("timeout", f"{self._link.name} sends no NMEA position; check the port and its baud")

    async def close(self) -> None:
        await self._link.close()

    def _skip(self, line: bytes) -> None:
        self._monitor.skip(line.decode("ascii", "replace"), "expected RMC or GGA with a valid checksum")


class GpsdClient:
    """A client of the gpsd daemon."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._monitor = InputMonitor(f"gpsd at {host}:{port}")

    async def run(self, found: Callable[[GnssFix], None]) -> None:
        """Pass each fix to `found`, until a `DeviceFault`."""
        try:
            async with asyncio.timeout(SILENCE_S) as timeout:
                reader, writer = await asyncio.open_connection(self._host, self._port)
                with contextlib.closing(writer):
                    writer.write(b'?WATCH={"enable":true,"json":true};\n')
                    async for line in reader:
                        if fix := parse_gpsd(line):
                            timeout.reschedule(asyncio.get_running_loop().time() + SILENCE_S)
                            self._monitor.accept()
                            found(fix)
                        else:
                            self._monitor.skip(line.decode(errors="replace").strip(), "expected a TPV report")
            cause = "it closed the connection"
        except TimeoutError:
            cause = "it sends no position; has it a receiver?"
        except ConnectionRefusedError:
            cause = "nothing listens there"
        except OSError as error:
            cause = f"it cannot be reached ({error.strerror or 'no address answers'})"
        except ValueError:
            cause = "what answers there is not gpsd"
        raise DeviceFault("link-lost", f"gpsd at {self._host}:{self._port}: {cause}")

    async def close(self) -> None:
        return
