"""Polls a modem's AT port, and never takes a late answer for the answer to a newer question."""

import collections
import re
import time

from hil.drivers.errors import DeviceFault
from hil.drivers.serial.link import PortSettings, SerialLink
from hil.drivers.ue_readers.at import ModemQuery
from hil.drivers.ue_readers.base import Clock, Emit, Measurement
from hil.drivers.ue_readers.monitor import InputMonitor

_FINAL = re.compile(r"OK$|ERROR$|\+CM[ES] ERROR")
_MOST_LINES = 32  # Kept of one answer. None of the queries has so many.


class ModemReader:
    """Sends `query` every `period_s`. `window_s` is how far back a reading may reach from when it is asked for."""

    def __init__(self, port: PortSettings, query: ModemQuery, window_s: float, period_s: float) -> None:
        self._link = SerialLink(port)
        self._monitor = InputMonitor(self._link.name)
        self._last_line = ""  # The last line since the last question.
        self._query = query
        self._timeout_s, self._window_s, self._period_s = port.timeout_s, window_s, period_s
        self._lines: collections.deque[str] = collections.deque(maxlen=_MOST_LINES)
        self._marker, self._last_marker = "+CMEE", "+CFUN"

    async def run(self, emit: Emit, clock: Clock) -> None:
        if not self._link.is_open:
            await self._link.open()
        await self._resynchronise()
        while True:
            next_s, asked = time.monotonic() + self._period_s, clock()
            level = self._query.parse(await self._ask())
            self._monitor.observe(level)
            await emit([Measurement.between(level, asked - self._window_s, clock())])
            while await self._answer(next_s) and time.monotonic() < next_s:
                pass  # Nothing is asked, so nothing that comes now can be dated.

    async def close(self) -> None:
        await self._link.close()

    async def _resynchronise(self) -> None:
        """Ask something else. Answers come in order, so once one comes, no old reading is still on its way.

        Two questions take turns, so that a late answer to the last such question cannot pass for this one's.
        """
        deadline_s = await self._send(f"AT{self._marker}?")
        while answer := await self._answer(deadline_s):
            if not any(line.startswith(f"{self._last_marker}:") for line in answer):
                self._marker, self._last_marker = self._last_marker, self._marker
                return
        raise self._no_answer()

    async def _ask(self) -> list[str]:
        deadline_s = await self._send(self._query.command)
        while answer := await self._answer(deadline_s):
            if answer[-1] != "OK":
                message = f"{self._link.name} answers {self._query.command} with {answer[-1][:80]!r}"
                raise DeviceFault("rejected", message)
            if readings := [line for line in answer if line.startswith(self._query.prefix)]:
                return readings
        raise self._no_answer()

    async def _send(self, command: str) -> float:
        self._last_line = ""
        await self._link.send(f"{command}\r".encode())
        return time.monotonic() + self._timeout_s

    async def _answer(self, deadline_s: float) -> list[str] | None:
        """The lines up to the next result code, with any echo and unsolicited lines among them."""
        while line := await self._link.read_line(deadline_s):
            self._last_line = line.decode("ascii", "replace")
            self._lines.append(self._last_line)
            if _FINAL.match(self._last_line):
                return [self._lines.popleft() for _ in range(len(self._lines))]
            if time.monotonic() > deadline_s + self._timeout_s:
                break  # It talks without end, as a modem's NMEA port does.
        return None

    def _no_answer(self) -> DeviceFault:
        if line := self._last_line or self._link.unread.decode("ascii", "replace").strip():
            self._monitor.skip(line, f"expected an answer to {self._query.command}")
        return DeviceFault("timeout", f"{self._link.name} does not answer; is it the modem's AT port?")
