"""What the loop and the record cost a step, beside bluesky with ophyd-async.

Both set one value on a device that answers at once, read one value, and append a line to a file.
Ours runs on the wall clock, as with real devices, and includes the `random` policy.
"""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import bluesky.plan_stubs as stubs
import bluesky.preprocessors as preprocessors
from bluesky import RunEngine
from ophyd_async.core import StandardReadable, init_devices, soft_signal_rw

import hil
from hil.drivers import Indexed, Metric, Reading, Settings

ROUNDS = 5


class Instant:
    Settings = Settings
    metric = Metric("power", "dBFS")
    settle_s = 0.0

    def __init__(self, settings):
        self.arm = 0

    def control(self, mode):
        return Indexed(64)

    async def connect(self):
        return {}

    async def close(self):
        pass

    async def apply(self, arm):
        self.arm = arm

    async def measure(self):
        return Reading(-0.37 * self.arm)


def ours_us(folder, mqtt, steps=40_000):
    bench = {"devices": {"d": {"driver": "__main__:Instant"}}, "control": {"d": "codebook"}, "measure": "d"}
    run = hil.run({"bench": bench, "policies": ["random"], "ttis": steps, "mqtt": mqtt}, folder, report=False)
    times = [step["time"] for step in run.iter_steps()]
    return (times[-1] - times[0]) / (steps - 1) * 1e6


class Detector(StandardReadable):
    def __init__(self, name=""):
        with self.add_children_as_readables():
            self.beam = soft_signal_rw(int, 0)
            self.power = soft_signal_rw(float, -20.0)
        super().__init__(name)


def bluesky_us(engine, detector, file, steps=2_000):
    times = []

    @preprocessors.run_decorator()
    def plan():
        for step in range(steps):
            times.append(time.time())
            yield from stubs.mv(detector.beam, step % 64)
            yield from stubs.trigger_and_read([detector])

    with file.open("w", buffering=1) as lines:
        engine(plan(), lambda name, document: print(json.dumps(document), file=lines))
    return (times[-1] - times[0]) / (steps - 1) * 1e6


def main():
    engine = RunEngine(loop=asyncio.new_event_loop())
    with init_devices():
        detector = Detector()
    costs_us = {"bluesky + ophyd-async": [], "hil": [], "hil, with MQTT": []}
    with tempfile.TemporaryDirectory() as folder:
        for index in range(ROUNDS):
            costs_us["bluesky + ophyd-async"].append(
                bluesky_us(engine, detector, Path(folder, f"{index}.jsonl"))
            )
            costs_us["hil"].append(ours_us(Path(folder, f"quiet-{index}"), mqtt=False))
            costs_us["hil, with MQTT"].append(ours_us(Path(folder, f"mqtt-{index}"), mqtt=True))
    peer_us = statistics.median(costs_us["bluesky + ophyd-async"])
    for name, rounds in costs_us.items():
        cost_us = statistics.median(rounds)
        print(
            f"{name:24}{cost_us:8.1f} us a step ({min(rounds):.1f}-{max(rounds):.1f}){peer_us / cost_us:8.1f}x"
        )


if __name__ == "__main__":
    main()
