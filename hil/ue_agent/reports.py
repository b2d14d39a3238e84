"""Turns a UE's measurements into JSON reports, with a sequence number and a position."""

import logging
import math
import secrets
from collections.abc import Sequence
from typing import Any

import orjson

from hil.drivers.ue.clocks import ClockJumpDetector
from hil.drivers.ue_readers.base import Clock, Measurement
from hil.drivers.ue_readers.position import PositionHistory

RAW_CHARACTERS = 400  # Enough for a modem's answer.
CLOCK_JUMP_S = 0.02  # A larger change against the monotonic clock means that the clock was set.

logger = logging.getLogger(__name__)


class ReportBuilder:
    """Builds reports under a random agent name, which stands for one unbroken run of the UE's clock."""

    def __init__(self, clock: Clock, track: PositionHistory) -> None:
        self.clock = clock
        self._track = track
        self._agent, self._seq = secrets.token_hex(8), 0
        self._own_clock = ClockJumpDetector(clock, CLOCK_JUMP_S)
        self._jumped_at = -math.inf
        self._spans_jump = False

    def agent_name(self) -> str:
        """The present name. When the clock is set, the name and the count start afresh, as at a restart."""
        if jump_s := self._own_clock.jump_s():
            logger.warning("the clock jumped by %+.2f s", jump_s)
            self._agent, self._seq = secrets.token_hex(8), 0
            self._jumped_at, self._spans_jump = self.clock(), True
            self._track.forget()
        return self._agent

    def reports(self, measurements: Sequence[Measurement]) -> list[bytes]:
        """One payload for each measurement. One whose window spans a clock jump carries no level."""
        agent = self.agent_name()
        reports = [orjson.dumps(self._report(agent, measurement)) for measurement in measurements]
        self._spans_jump = False
        return reports

    def _report(self, agent: str, measurement: Measurement) -> dict[str, Any]:
        level = measurement.level
        undated = self._spans_jump or measurement.time - measurement.window_s < self._jumped_at
        position = measurement.position or self._track.at(measurement.time)
        report = {
            "agent": agent,
            "seq": self._seq,
            "time": measurement.time,
            "window_s": max(measurement.window_s, 0.0),
            "rsrp_dbm": None if undated else level.rsrp_dbm,
            "snr_db": None if undated else level.snr_db,
            "lat": position and round(position[0], 8),
            "lon": position and round(position[1], 8),
            "cell": level.cell,
            "clipped": level.clipped or None,
            "unit": level.unit,
            "raw": level.raw and level.raw[:RAW_CHARACTERS],
        }
        self._seq += 1
        return {key: value for key, value in report.items() if value is not None or key == "rsrp_dbm"}
