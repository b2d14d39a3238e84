"""Plays a trace through the driver's public calls."""

import asyncio

import numpy as np

from hil.sims.replay import Replay


def load(file, unit="dB", **settings):
    return Replay(Replay.Settings(file=file, unit=unit, **settings))


def identity(replay):
    return asyncio.run(replay.connect())


def play(replay, steps):
    """The reading for each (TTI, arm)."""

    async def run():
        readings = []
        for tti, arm in steps:
            replay.seek(tti)
            await replay.apply(arm)
            readings.append(await replay.measure())
        return readings

    return asyncio.run(run())


def everything(replay, field="reward_db"):
    """(TTIs, arms) of one field of the readings, NaN where it is None."""
    shape = replay.available_ttis, identity(replay)["arms"]
    return np.array([getattr(reading, field) for reading in play(replay, np.ndindex(shape))], float).reshape(
        shape
    )


def azimuths_deg(replay):
    x, y, _ = replay.control("steering").points.T
    return np.degrees(np.arctan2(y, x))
