"""Builds simulated benches from plain data, without the rest of the program."""

import asyncio
from importlib.resources import files

import numpy as np
import yaml

from hil.drivers import Cells
from hil.sims.devices import SimArray, SimReceiver, SimStage, SimSurface
from hil.sims.world import World, WorldSettings

SCENES = files("hil.sims") / "scenes"
_DRIVERS = {
    "sim-array": SimArray,
    "sim-surface": SimSurface,
    "sim-stage": SimStage,
    "sim-receiver": SimReceiver,
}


class SimBench:
    """`devices` maps a name to its settings. Its driver is `sim-NAME` unless they say otherwise."""

    def __init__(self, world, devices, control, measure=None, tti_ms=1, name=None):
        self.name, self.tti_s = name, tti_ms / 1e3
        self.world, self.devices = World(WorldSettings(**world)), {}
        for key, given in devices.items():
            settings = dict(given)
            driver = _DRIVERS[settings.pop("driver", f"sim-{key}")]
            self.devices[key] = driver(driver.Settings(**settings))
            self.devices[key].join(self.world)
        self.controlled = [self.devices[key] for key in control]
        self.arms = [self.devices[key].control(mode) for key, mode in control.items()]
        self.meter = self.devices[measure or list(devices)[-1]]
        self.meter.validate()
        self.begin(0)

    @classmethod
    def scene(cls, name, **world):
        scene = yaml.safe_load((SCENES / f"{name}.yaml").read_text())
        return cls(**scene | {"world": scene["world"] | world})

    def begin(self, seed, trial=0):
        self.meter.begin_trial(seed, trial, self.tti_s)
        return self

    def random_arms(self, rng):
        return [
            rng.integers(arms.levels, size=arms.elements)
            if isinstance(arms, Cells)
            else int(rng.integers(len(arms.points)))
            for arms in self.arms
        ]

    def play(self, steps):
        """Each step is a TTI and an arm for each controlled device. Returns the rewards and the losses."""

        async def run():
            readings = []
            for tti, arms in steps:
                self.meter.seek(tti)
                for device, arm in zip(self.controlled, arms, strict=True):
                    await device.apply(arm)
                readings.append(await self.meter.measure())
            return readings

        return np.array([(reading.reward_db, reading.loss_db) for reading in asyncio.run(run())]).T
