"""The `ue` driver on a virtual clock, with UEs that know which step's arm they truly measured."""

import asyncio
import contextlib
import itertools
import json
import math
import random
import selectors
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from hil.drivers import token_bucket
from hil.drivers.ue import clocks, driver, probe

EPOCH_S = 1.8e9
APPLY_S = 0.01
MIXED_DBM = -40.0


def level_dbm(step):
    return -60.0 - step % 100


def filtered(level_of, tau_s, in_power=False):
    """A modem with a first-order filter, in closed form. `level_of` gives a step's level in dBm."""

    def modem(switches, now_s):
        total, kept = 0.0, 1.0
        for since_s, step in reversed(switches):
            if step is not None and since_s <= now_s:
                older = math.exp((since_s - now_s) / tau_s) if since_s > 0 else 0.0
                total += (kept - older) * (10 ** (level_of(step) / 10) if in_power else level_of(step))
                if (kept := older) < 1e-12:
                    break
        return 10 * math.log10(total) if in_power else total

    return modem


def idle(level_of, cycle_s, phase_s):
    """A modem that measures once a cycle, and gives the mean of its last two measurements."""
    at_once = filtered(level_of, 1e-9)

    def modem(switches, now_s):
        last_s = now_s - (now_s - phase_s) % cycle_s
        return sum(at_once(switches, max(at_s, 0)) for at_s in (last_s, last_s - cycle_s)) / 2

    return modem


class _Skipping(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout=None):
        self.now_s += max(timeout, 1e-6)
        return []


@dataclass
class Handset:
    """`offset_s` is its clock's lead at a time of the run. `edit` makes a list of messages of a report.

    `modem` gives the level from the list of switches and the time. With none, a mixed report is `MIXED_DBM`.
    """

    period_s: float = 0.1
    window_s: float = 0.1
    smoothing_s: float = 0.0
    delay_s: tuple = (0.001, 0.002)
    loss: float = 0.0
    offset_s: object = lambda now_s: 0.0
    answers: bool = False
    modem: object = None
    edit: object = lambda report, now_s: [report]
    delivered: list = field(default_factory=list)


class Rig:
    """The driver's broker and bench. After `play`, `readings` has a reading a step and `events` the record.

    With `arms`, which are numbered as steps are, the driver prepares first, and `prepared` is what it found.
    """

    def __init__(self, seed=0, *, recorded=(), arms=None, **settings):
        self._arms = arms
        self.handsets = settings.pop("handsets", None) or {"ue1": settings.pop("handset", None) or Handset()}
        self.events, self.readings, self.contexts, self.began_s = list(recorded), [], [], []
        self.jump_s = 0.0
        self._settings = {"id": list(self.handsets), "clock": "shared"} | settings
        self._random, self._clock, self._switches = random.Random(seed), _Skipping(), [(0.0, 0)]

    def sample_arms(self, count):
        return list(self._arms)[:count]

    async def apply(self, arm):
        self._switches.append((self._clock.now_s, None))
        await asyncio.sleep(APPLY_S)
        self._switches.append((self._clock.now_s, arm))

    def record(self, kind, fields):
        self.events.append({"kind": kind, **fields})

    def recorded(self):
        return list(self.events)

    def ping(self, ue, payload):
        def answer():
            now_s = self._stamp(ue)
            pong = {"nonce": json.loads(payload)["nonce"], "received": now_s, "sent": now_s}
            self._carry(ue, self.ue.receive, ue, "pong", json.dumps(pong).encode(), False)

        if self.handsets[ue].answers:
            self._carry(ue, answer)

    def verdicts(self):
        return [event["verdict"] for event in self.events if event["kind"] == "report"]

    def rewarded_share(self):
        return sum(reading.status == "ok" for reading in self.readings) / len(self.readings)

    def wrong_steps(self):
        return [n for n, r in enumerate(self.readings) if r.status == "ok" and r.reward_db != level_dbm(n)]

    def step_s(self):
        """The mean step, once the report period is learned."""
        later_s = self.began_s[len(self.began_s) // 2 :]
        return (later_s[-1] - later_s[0]) / (len(later_s) - 1)

    def play(self, steps, tti_s=None, verify=None, linger_s=6.0):
        fake = SimpleNamespace(
            time=lambda: EPOCH_S + self._clock.now_s + self.jump_s, monotonic=lambda: self._clock.now_s
        )
        loop = asyncio.SelectorEventLoop(self._clock)
        loop.time = fake.monotonic
        with contextlib.ExitStack() as stack:
            for module in (driver, clocks, token_bucket, probe):
                stack.enter_context(mock.patch.object(module, "time", fake))
            self.ue = driver.Ue(driver.Ue.Settings.model_validate(self._settings))
            self.ue.measures, self.ue.report_channel = True, self
            runner = stack.enter_context(asyncio.Runner(loop_factory=lambda: loop))
            runner.run(self._play(steps, tti_s, verify, linger_s))
        return self

    async def _play(self, steps, tti_s, verify, linger_s):
        pending = []
        async with self.ue.listening():
            reporting = [asyncio.create_task(self._report(ue)) for ue in self.handsets]
            if self._arms:
                self.prepared = (await self.ue.prepare(self, None))["ues"]
            for step in range(steps):
                self.began_s.append(self._clock.now_s)
                self.ue.begin_tti({"policy": "p", "tti": step}, tti_s)
                self.contexts.append(self.ue.context())
                await self.apply(step)
                try:
                    pending.append(await self.ue.measure(verify and (lambda step=step: verify(step))))
                except KeyError:
                    pending.append(None)
                await asyncio.sleep(max(0, self.began_s[-1] + (tti_s or 0) - self._clock.now_s))
            for task in reporting:
                task.cancel()
            await asyncio.sleep(linger_s)
        self.readings = [
            SimpleNamespace(status="fault")
            if p is None
            else p.reading.result()
            if p.reading.done()
            else p.so_far()
            for p in pending
        ]

    def _stamp(self, ue):
        return EPOCH_S + self._clock.now_s + self.handsets[ue].offset_s(self._clock.now_s)

    def _carry(self, ue, *call):
        handset = self.handsets[ue]
        if self._random.random() >= handset.loss:
            asyncio.get_running_loop().call_later(self._random.uniform(*handset.delay_s), *call)

    async def _report(self, ue):
        def deliver(message):
            handset.delivered.append(message)
            retained = isinstance(message, dict) and message.get("retained", False)
            payload = message if isinstance(message, bytes) else json.dumps(message).encode()
            self.ue.receive(ue, "report", payload, retained)

        handset = self.handsets[ue]
        await asyncio.sleep(self._random.uniform(0, handset.period_s))
        for seq in itertools.count():
            await asyncio.sleep(handset.period_s)
            since_s, step = self._switches[-1]
            clean = step is not None and since_s <= self._clock.now_s - handset.window_s - handset.smoothing_s
            report = {"seq": seq, "time": self._stamp(ue), "window_s": handset.window_s}
            report["rsrp_dbm"] = level_dbm(step) if clean else MIXED_DBM
            if handset.modem:
                report["rsrp_dbm"] = handset.modem(self._switches, self._clock.now_s)
            for message in handset.edit(report, self._clock.now_s):
                self._carry(ue, deliver, message)
