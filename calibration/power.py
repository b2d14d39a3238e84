"""Power readings from any meter, and the offset that turns a radio's dBFS into dBm."""

import asyncio

import numpy as np

from hil.calibration.file import PowerPart
from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers import Meter, PendingReading, Reading
from hil.drivers.instruments import SampleReceiver
from hil.drivers.preparation import BenchAccess

READINGS = 32
MOST_SPREAD_DB = 2.0  # Which leaves their mean uncertain by 0.35 dB.


async def finished_reading(meter: Meter | BenchAccess) -> Reading:
    """Measure, and wait for a reading that is reported late."""
    reading = await meter.measure()
    if not isinstance(reading, PendingReading):
        return reading
    try:
        return await asyncio.wait_for(reading.reading, reading.wait_s)
    except TimeoutError:
        return Reading(None, "no-report")


def power_db(reading: Reading) -> float | None:
    """The power in a reading, whose reward may be an SNR or a rate. Raises if it clipped."""
    if reading.status == "clipped":
        raise CalibrationFailed("the receiver clips", "lower its rx_gain_db, or the source's level")
    details = reading.details or {}
    level_db: float | None = details.get("power_db", details.get("rsrp_db", reading.reward_db))
    return level_db


async def calibrate_power(radio: SampleReceiver, level_dbm: float, procedure: Procedure) -> PowerPart:
    """The radio must read dBFS, and receive a steady signal of `level_dbm`."""
    procedure.stage = "level"
    readings = [await procedure.take(lambda: finished_reading(radio)) for _ in range(READINGS)]
    levels_db = np.array([power_db(reading) for reading in readings], float)
    if not all((reading.details or {}).get("detected") for reading in readings):
        raise CalibrationFailed(
            f"no steady signal is received at {radio.frequency_hz / 1e9:g} GHz", "check the source"
        )
    if (spread_db := float(levels_db.std(ddof=1))) > MOST_SPREAD_DB:
        raise CalibrationFailed(f"the level wanders by {spread_db:.1f} dB rms, so it cannot be the known one")
    return PowerPart(
        dbm_offset_db=round(level_dbm - float(levels_db.mean()), 3),
        rx_gain_db=radio.rx_gain.nominal_db,
        level_dbm=level_dbm,
        residuals={"level_rms_db": round(spread_db, 3)},
    )
