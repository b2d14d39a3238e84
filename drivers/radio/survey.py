"""Before a run: waits for a radio's signal, then finds how strong its arms are."""

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from hil.drivers.capabilities import Reading
from hil.drivers.preparation import BenchAccess

ARMS = 64  # More than a Phaser's default beams.
FEW_ARMS = 4  # Where not all can be tried, the wider margin does the work, and more would add little.
SURVEY_S = 2.0  # A stage gets to a few poses only.
ANNOUNCE_AFTER_S = 1.0
LOOK_PERIOD_S = 0.01
# Headroom to keep: for fading once every arm was tried, and otherwise for a best pattern far over random ones.
COMPLETE_MARGIN_DB, PARTIAL_MARGIN_DB = 6.0, 20.0

logger = logging.getLogger(__name__)


class HeadroomSurvey:
    """After a fault, `run` goes on from where it was, so a link that often fails cannot keep it from ending."""

    def __init__(self, bench: BenchAccess, signal_wait_s: float) -> None:
        self.detected = False
        self.clipped = False
        self.full_scale_gain_db = math.inf  # At which the strongest arm would just clip.
        self._bench = bench
        self._signal_wait_s = signal_wait_s
        arms = bench.sample_arms(ARMS)
        self._has_every_arm = len(arms) < ARMS
        self._untried = arms[: ARMS if self._has_every_arm else FEW_ARMS]
        self._searched = itertools.cycle(arms)
        self._began_s = time.monotonic()
        self._end_s: float | None = None

    @property
    def safe_gain_db(self) -> float:
        """The highest gain that leaves the margin."""
        complete = self._has_every_arm and not self._untried
        return self.full_scale_gain_db - (COMPLETE_MARGIN_DB if complete else PARTIAL_MARGIN_DB)

    async def run(self) -> None:
        """Reads at least one arm."""
        if self._end_s is None:
            await self._wait_for_signal()
            self._end_s = time.monotonic() + SURVEY_S
        while self._untried:
            await self._read(self._untried[-1])
            self._untried.pop()
            if time.monotonic() > self._end_s:
                break

    async def _wait_for_signal(self) -> None:
        announced = False
        while not self.detected and (waited_s := time.monotonic() - self._began_s) < self._signal_wait_s:
            if waited_s > ANNOUNCE_AFTER_S and not announced:
                announced = True
                logger.warning(
                    "no signal yet: waiting up to %g s for the source (signal_wait_s)", self._signal_wait_s
                )
            await self._read(next(self._searched))
            await asyncio.sleep(LOOK_PERIOD_S)

    async def _read(self, arm: Any) -> None:
        await self._bench.apply(arm)
        if (await self._measure())["detected"] and not self.detected:
            self.detected = (await self._measure())["detected"]  # In a long wait, noise may pass for it once.

    async def _measure(self) -> Mapping[str, Any]:
        reading = await self._bench.measure()
        assert isinstance(reading, Reading)
        details = reading.details or {}
        self.clipped |= reading.status == "clipped"
        self.full_scale_gain_db = min(self.full_scale_gain_db, details["rx_gain_db"] + details["headroom_db"])
        return details
