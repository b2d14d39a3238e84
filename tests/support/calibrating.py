"""Twins with hidden errors, and what is truly left of those errors once a calibration is in force."""

import asyncio
import contextlib

import numpy as np

from hil.bench.building import load_bench
from hil.twins import Twins
from support import require_libiio

CLEAR = {"clusters": 0, "element_pattern": "isotropic", "polarisation": "matched"}


def phaser_bench(frequency_hz=10.25e9, **settings):
    array = {"driver": "phaser", "uri": "ip:127.0.0.1:1", "sdr_uri": "ip:127.0.0.1:2", "timeout_s": 10}
    return {
        "devices": {"array": array | {"frequency_hz": frequency_hz} | settings},
        "control": {"array": "steering"},
        "measure": "array",
    }


@contextlib.contextmanager
def faulty_phaser(seed, azimuth_deg=0.0, snr_db=20.0, settings=None, **quirks):
    """Any phase, gains down to 0.5, a bent gain code, unequal receivers, an image, a spur and a drifting source.

    The source is anywhere from 10.0 to 10.7 GHz, and the bench says 10.25 GHz.
    """
    require_libiio()
    random = np.random.default_rng(seed)
    source_hz = quirks.pop("source_hz", random.uniform(10.0e9, 10.7e9))
    planted = {
        "drift_hz_per_s": random.choice([-1, 1]) * random.uniform(2e4, 1e5),
        "gain_exponent": random.uniform(0.7, 2.0),
        "receiver_db": tuple(random.uniform(-2, 2, 2)),
        "receiver_deg": tuple(random.uniform(-180, 180, 2)),
        "image_db": -30.0,
        "spur_db": 15.0,
    }
    if "transmit" in (settings or {}):  # There is then no external tone to drift.
        del planted["drift_hz_per_s"]
    world = CLEAR | {"azimuth_deg": azimuth_deg, "snr_db": snr_db}
    bench = phaser_bench(source_hz, **settings or {})
    with Twins(bench, world=world, quirks={"array": planted | quirks}, seed=seed) as twins:
        errors = random.uniform(0.5, 1, 8) * np.exp(2j * np.pi * random.random(8))
        twins.air.world.element_errors = errors
        twins.bench["devices"]["array"]["frequency_hz"] = 10.25e9
        yield twins


def true_responses(twins, calibration, azimuth_deg=0.0):
    """What each element adds to the beam, from the twin's hidden errors and what a run latches into it."""
    bench = load_bench(twins.bench | {"calibration": str(calibration)})

    async def latched():
        async with bench.connected():
            await bench.apply(round(azimuth_deg / 2) + 30)
            return twins.air.states["array"]

    state, quirks = asyncio.run(latched()), twins.devices["array"].quirks
    receiver = np.repeat([1, 0], 4)
    amplitudes = (np.array(state["gain_code"]) / 127) ** quirks.gain_exponent
    gains_db = (np.array(state["rx_gain_db"]) + quirks.receiver_db)[receiver]
    # The receivers come after the mixer, which mirrors their phase.
    phases_deg = np.array(state["phase_deg"]) - np.array(quirks.receiver_deg)[receiver]
    arriving = twins.air.element_channels(np.zeros(1))[:, 0]
    return arriving * amplitudes * 10 ** (gains_db / 20) * np.exp(1j * np.radians(phases_deg))


def shortfall(responses):
    """Rms degrees, rms dB, and the beam's SNR below that of equal elements in dB."""
    phase_deg = np.angle(responses / responses.sum(), deg=True).std()
    gain_db = np.std(20 * np.log10(np.abs(responses)))
    loss_db = 10 * np.log10(len(responses) * np.sum(np.abs(responses) ** 2) / abs(responses.sum()) ** 2)
    return phase_deg, gain_db, loss_db


def surface_bench(**surface):
    """An 8 x 8 surface of 2-bit cells and a Pluto."""
    board = {"rows": 8, "columns": 8, "pitch_mm": 20, "bits": 2, "command": "S{cells}", "ack": "OK"}
    board |= {"driver": "serial-ris", "baud": 2_000_000, "read_back": {"query": "Q", "reply": "P{cells}"}}
    return {
        "devices": {
            "surface": board | {"port": "/nonexistent/ris", "frequency_hz": 5.5e9} | surface,
            "receiver": {"driver": "pluto", "uri": "ip:127.0.0.1:1", "frequency_hz": 5.5e9, "timeout_s": 10},
        },
        "control": {"surface": "cells"},
        "measure": "receiver",
    }
