"""Gives reports and pongs the agent's name, and reports their numbers."""

import logging
import math
import secrets
from collections.abc import Sequence
from typing import Any

import orjson

from hil.drivers.ue.clocks import OwnClock
from hil.drivers.ue_readers.base import Clock, Measurement
from hil.drivers.ue_readers.position import Track

RAW_CHARACTERS = 400
STEP_S = 0.02

logger = logging.getLogger(__name__)


class Stamps:
    """A name stands for one unbroken clock. When the clock is set, the agent goes on as if it had restarted."""

    def __init__(self, clock: Clock, track: Track) -> None:
        self.clock = clock
        self._track = track
        self._agent, self._seq = secrets.token_hex(8), 0
        self._own_clock = OwnClock(clock, STEP_S)
        self._stepped_at = -math.inf
        self._straddles_step = False

    def agent(self) -> str:
        if jump_s := self._own_clock.jump_s():
            logger.warning("the clock jumped by %+.2f s", jump_s)
            self._agent, self._seq = secrets.token_hex(8), 0
            self._stepped_at, self._straddles_step = self.clock(), True
            self._track.forget()
        return self._agent

    def reports(self, measurements: Sequence[Measurement]) -> list[bytes]:
        agent = self.agent()
        reports = [orjson.dumps(self._report(agent, measurement)) for measurement in measurements]
        self._straddles_step = False
        return reports

    def _report(self, agent: str, measurement: Measurement) -> dict[str, Any]:
        level = measurement.level
        undated = self._straddles_step or measurement.time - measurement.window_s < self._stepped_at
        position = measurement.position or self._track.at(measurement.time)
        report = {
            "agent": agent,
            "seq": self._seq,
            "time": measurement.time,
            "window_s": max(measurement.window_s, 0.0),
            "rsrp_dbm": None if undated else level.rsrp_dbm,
        }
        self._seq += 1
        optional = {
            "snr_db": None if undated else level.snr_db,
            "lat": position and round(position[0], 8),
            "lon": position and round(position[1], 8),
            "cell": level.cell,
            "clipped": level.clipped or None,
            "unit": level.unit,
            "raw": level.raw and level.raw[:RAW_CHARACTERS],
        }
        return report | {key: value for key, value in optional.items() if value is not None}
