"""A user's own driver, with a planted lag, queue, noise and cost. It reads -3 dB for each step of its arm."""

import asyncio
import collections
import importlib
import math
import random
import time

from hil.drivers import DeviceFault, Indexed, Metric, PendingReading, Reading, Settings


class Box:
    class Settings(Settings):
        step_db: float = 3.0
        noise_db: float = 0.0
        drift_db_per_s: float = 0.0
        lag_s: float = 0.0
        settle_s: float = 0.0
        cost_s: float = 0.0
        queued: int = 0
        status: str = "ok"
        reports_later: bool = False
        needs: str = "math"
        fails_from: float = math.inf
        fails_to: float = math.inf

    metric = Metric("power", "dBm")

    def __init__(self, settings):
        self.settings, self.settle_s = settings, settings.settle_s
        self.changes = [(-math.inf, 0)]
        self.queue = collections.deque([0.0] * settings.queued)
        self.random, self.count, self.start_s = random.Random(1), 0, time.monotonic()

    def control(self, mode):
        return Indexed(4)

    async def connect(self):
        importlib.import_module(self.settings.needs)

    async def close(self):
        pass

    async def apply(self, arm):
        self.changes.append((time.monotonic() + self.settings.lag_s, arm))

    async def measure(self):
        settings, now_s = self.settings, time.monotonic()
        self.count += 1
        if settings.fails_from <= self.count <= settings.fails_to:
            raise DeviceFault("timeout", "no answer")
        arm = next(arm for due_s, arm in reversed(self.changes) if due_s <= now_s)
        drift_db = settings.drift_db_per_s * (now_s - self.start_s)
        self.queue.append(drift_db - settings.step_db * arm + self.random.gauss(0, settings.noise_db))
        await asyncio.sleep(settings.cost_s)
        reading = Reading(self.queue.popleft(), settings.status)
        if not settings.reports_later:
            return reading
        future = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_soon(future.set_result, reading)
        return PendingReading(future, 5.0)
