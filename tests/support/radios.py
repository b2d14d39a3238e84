"""Radio twins in a plain world, and their drivers."""

import asyncio
import contextlib
import time

import numpy as np

from hil.drivers import DeviceFault
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.pluto import Pluto
from hil.sims.twins.air import Air
from hil.sims.twins.radio import PhaserTwin, PlutoTwin
from hil.sims.twins.radio.impairments import CLEAN
from hil.sims.world import World, WorldSettings
from support import require_libiio

PATIENT_S = 10  # A timeout that a loaded machine does not reach.


def line_of_sight(**world):
    """One plane wave, from 20 degrees and 20 dB over each element's noise unless told otherwise."""
    require_libiio()
    plain = {"clusters": 0, "element_pattern": "isotropic", "polarisation": "matched"}
    return Air(World(WorldSettings(**plain | world)))


def phaser_twin(world=None, rough=False, **quirks):
    """Clean unless `rough`, so that a reading can be held to a closed form."""
    return PhaserTwin(line_of_sight(**world or {}), "array", **({} if rough else CLEAN) | quirks)


def pluto_twin(world=None, rough=False, **quirks):
    return PlutoTwin(line_of_sight(**world or {}), "sdr", **({} if rough else CLEAN) | quirks)


def driver_for(twin, mode="steering", **settings):
    entry = {"timeout_s": PATIENT_S} | twin.bench_entry() | settings
    kind = {"phaser": Phaser, "pluto": Pluto}[entry.pop("driver")]
    driver = kind(kind.Settings(**entry))
    if kind is Phaser:
        driver.control(mode)
    return driver


def drive(driver, script):
    """Connect, await `script(driver, identity)` and close."""

    async def session():
        try:
            return await script(driver, await driver.connect())
        finally:
            await driver.close()

    return asyncio.run(session())


async def play(driver, arm):
    await driver.apply(arm)
    return (await asyncio.gather(driver.measure(), driver.verify()))[0]


async def reconnect(driver):
    for _ in range(400):
        with contextlib.suppress(DeviceFault):
            return await driver.connect()
        await asyncio.sleep(0.02)
    raise AssertionError("the device stayed away")


def wait_until(condition):
    give_up_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_s
        time.sleep(0.01)


def steering_deg(arm):
    """From the textbook: element n + 1 gets n * 360 d f sin(angle) / c, on the default grid of beams."""
    step_deg = 360 * 0.014 * 10.25e9 * np.sin(np.radians(-60 + 2 * arm)) / 299_792_458
    return (np.round(np.arange(8) * step_deg / 2.8125) % 128 * 2.8125).tolist()
