"""A Pluto as the UE's receiver."""

import asyncio

from hil.drivers.radio.pluto import Pluto
from hil.drivers.radio.settings import PlutoSettings
from hil.drivers.ue_readers.base import Clock, Emit, Measurement, SignalLevel


class PlutoReader:
    """Measures, then waits `period_s`. Its power is in the Pluto's own unit."""

    def __init__(self, settings: PlutoSettings, period_s: float) -> None:
        self._radio = Pluto(settings)
        self._period_s = period_s

    async def run(self, emit: Emit, clock: Clock) -> None:
        await self._radio.connect()
        while True:
            start = clock()
            reading = await self._radio.measure()
            details = reading.details or {}
            snr_db = details.get("snr_db", details.get("sinr_db"))
            clipped = reading.status == "clipped"
            power_db = details.get("at_least_db") if clipped else reading.reward_db
            level = SignalLevel(power_db, snr_db, clipped=clipped, unit=self._radio.metric.unit)
            await emit([Measurement.between(level, start, clock())])
            await asyncio.sleep(self._period_s)

    async def close(self) -> None:
        await self._radio.close()
