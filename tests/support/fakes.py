"""A scripted wall-clock device, and short ways to run an experiment."""

import asyncio
import contextlib
import subprocess
import sys
from typing import Any

import hil
from hil.drivers import DeviceFault, Indexed, Metric, PendingReading, Reading, Settings

HIL = [sys.executable, "-P", "-m", "hil"]


class Scripted:
    """Reads minus its arm in dB. `script` maps a measurement's number to what happens instead."""

    class Settings(Settings):
        script: dict[int, Any] = {}  # noqa: RUF012
        refusals: int = 0
        delay_s: float = 0.0
        wait_s: float = 0.3
        log: str | None = None

    metric = Metric("power", "dBFS")
    settle_s = 0.0

    def __init__(self, settings):
        self.settings, self.count, self.connections = settings, -1, 0

    def control(self, mode):
        return Indexed(8)

    def note(self, word):
        if self.settings.log:
            with open(self.settings.log, "a") as log:  # noqa: PTH123
                print(word, file=log)

    async def connect(self):
        self.connections += 1
        self.note("connect")
        if 1 < self.connections <= 1 + self.settings.refusals:
            raise DeviceFault("link-lost", "refused")
        return {"serial": "fake"}

    async def close(self):
        await asyncio.sleep(0.01)
        self.note("close")

    async def apply(self, arm):
        self.arm = arm

    async def measure(self):
        self.count += 1
        await asyncio.sleep(self.settings.delay_s)
        match self.settings.script.get(self.count):
            case "fault":
                raise DeviceFault("timeout", "no answer")
            case "clipped":
                return Reading(0.0, "clipped")
            case {"status": status, **details}:
                return Reading(None, status, details=details)
            case "nan":
                return Reading(float("nan"))
            case "bug":
                raise KeyError("oops")
            case {"takes_s": seconds}:
                await asyncio.sleep(seconds)
            case {"reports_after_s": seconds}:
                loop = asyncio.get_running_loop()
                future = loop.create_future()
                loop.call_later(seconds, future.set_result, Reading(-float(self.arm)))
                return PendingReading(future, self.settings.wait_s)
        return Reading(-float(self.arm))


def scripted_bench(**settings):
    device = {"driver": "support.fakes:Scripted", **settings}
    return {"devices": {"box": device}, "control": {"box": "codebook"}, "measure": "box", "reconnect_s": 1}


def spy():
    """A policy class that plays t modulo 8, and the list of the updates that it receives."""
    updates = []

    class Spy:
        def __init__(self, space, seed=0):
            pass

        def select(self, t, context=None):
            return t % 8

        def update(self, t, arm, reward_db, context=None):
            updates.append((t, arm, reward_db))

    return Spy, updates


def run(out, workers=None, **experiment):
    defaults = {"bench": "sim:phaser-walk", "policies": ["random"], "ttis": 20, "mqtt": False}
    return hil.run(defaults | experiment, out, workers=workers, report=False)


def step_bytes(folder):
    return {file.name: file.read_bytes() for file in sorted((folder / "steps").glob("*.jsonl"))}


@contextlib.contextmanager
def started(*arguments, **options):
    """A `hil` command in the background. It is killed if the block fails, and else waited for."""
    with subprocess.Popen([*HIL, *map(str, arguments)], **options) as process:
        try:
            yield process
            process.wait(120)
        finally:
            process.kill()


def cli(*arguments, **options):
    done = subprocess.run(
        [*HIL, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
