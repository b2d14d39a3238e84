"""The `ue` driver: holds each arm until a report can count for it, and moves on before that report arrives."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hil.drivers.arms import Floats
from hil.drivers.diagnostics import DeviceChecks
from hil.drivers.errors import DeviceUnusable
from hil.drivers.geodesy import east_north_m
from hil.drivers.preparation import BenchAccess
from hil.drivers.remote import PartialReading, ReportChannel
from hil.drivers.token_bucket import TokenBucket
from hil.drivers.ue.checks import check_lag, check_reports
from hil.drivers.ue.clocks import OwnClock
from hil.drivers.ue.credit import Judge
from hil.drivers.ue.holds import Hold
from hil.drivers.ue.messages import LONGEST_TEXT, Malformed, Pong, Repeats, Report
from hil.drivers.ue.phone import FRESH_S, Heard, Phone
from hil.drivers.ue.probe import WHY_UNMEASURED, LagProbe
from hil.drivers.ue.settings import UeSettings

_log = logging.getLogger("hil")
PING_EVERY_S = 0.2
REPORTS_PER_S = 1000
REPORTS_AT_ONCE = 200_000  # What agents stored through a long outage.
MALFORMED_PER_S = 10
MALFORMED_AT_ONCE = 1000
_SHORTEST_PING_GAP_S = 0.02
_LEAST_JUMP_S = 0.002
_FIRST_WAITS = 5
_SLOT_SHARE = 0.85  # The rest is for checking that the arm is still in force.


class Ue:
    Settings = UeSettings
    twin = "hil.sims.twins.serial.ue:UeTwins"
    can_transmit = False  # Not from here: a UE's own radio is left as it is.

    def __init__(self, settings: UeSettings) -> None:
        self.settings = settings
        self.metric = settings.reward_metric
        self.measures = False
        self.post: ReportChannel | None = None
        self._phones = {ue: Phone(settings) for ue in settings.id}
        self._judge = Judge(settings, self._phones, self._record)
        self._repeats, self._own_clock = Repeats(), OwnClock(time.time, _LEAST_JUMP_S)
        self._reports = TokenBucket(REPORTS_PER_S, REPORTS_AT_ONCE)
        self._malformed = TokenBucket(MALFORMED_PER_S, MALFORMED_AT_ONCE)
        self._dropped = 0
        self._origin = settings.origin
        self._context: tuple[object, Floats | None] = None, None
        self._keys: Mapping[str, Any] = {}
        self._slot_end_s: float | None = None
        self._patient_until_s = 0.0
        self._jumps = 0
        self._warned = False
        self._news = asyncio.Event()
        self._failure: Exception | None = None

    @property
    def senders(self) -> Sequence[str]:
        return self.settings.id

    @property
    def patience_s(self) -> float:
        """How long first reports may take. The broker and the agents may be starting too."""
        return _FIRST_WAITS * self.settings.wait_s

    async def connect(self) -> Mapping[str, Any]:
        if self.measures and self.post is None:
            raise DeviceUnusable(
                "a UE reports through an experiment's broker, so only 'hil run' can measure with it; "
                "to visit every arm, run the policy 'sweep'"
            )
        return {"ues": self.settings.id, "clock": self.settings.clock}

    async def close(self) -> None:
        """The run owns the connection."""

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        self._recall()
        self._patient_until_s = time.time() + self.patience_s
        ticking = asyncio.create_task(self._keep_ticking())
        try:
            yield
        finally:
            ticking.cancel()
            self._catch_up(math.inf)
        self._raise_failure()

    async def prepare(self, bench: BenchAccess, earlier: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Measure each UE's lag. A resume does so again, since the modem or its clock may have changed."""
        for phone in self._phones.values():
            phone.lag = None
        self._judge.probe = LagProbe(bench, self._phones, self.settings)
        try:
            found = await self._judge.probe.run(self.patience_s)
        finally:
            self._judge.probe = None
        self._raise_failure()
        lags = {}
        for ue, (outcome, lag) in found.items():
            phone = self._phones[ue]
            phone.lag = lag
            figures = dataclasses.asdict(lag) if outcome == "measured" else {}
            lags[ue] = {"outcome": outcome} | {
                key: round(value, 4) for key, value in (figures | {"memory_s": phone.memory_s}).items()
            }
            if outcome != "measured":
                worst = f"each arm is held for a worst case of {phone.memory_s:.2g} s or more"
                _log.warning("UE '%s': its lag is not known, as %s; %s.", ue, WHY_UNMEASURED[outcome], worst)
        return {"ues": lags}

    async def run_checks(self, checks: DeviceChecks) -> None:
        if not checks.failure:
            with checks.checking("connection") as check:
                await check_reports(checks, check, self)
        if self.measures:
            checks.defer("lag", lambda check: check_lag(checks, check, self))

    def receive(self, sender: str, leaf: str, payload: bytes, retained: bool) -> None:
        try:
            now_s = self._now_s()
            if leaf == "report":
                self._take_report(sender, payload, retained, now_s)
            elif not retained:
                with contextlib.suppress(Malformed):
                    self._phones[sender].pong(Pong.parse(payload), now_s)
            self._judge_ready(sender, now_s - FRESH_S)
        except Exception as error:
            # Such as a full disk, which the MQTT client would take for its own trouble.
            self._failure = error
        self._news.set()

    def begin_tti(self, keys: Mapping[str, Any], slot_left_s: float | None) -> None:
        self._raise_failure()
        self._keys = keys
        self._slot_end_s = None if slot_left_s is None else time.time() + _SLOT_SHARE * slot_left_s

    async def measure(self, vouch: Callable[[], Awaitable[object]] | None = None) -> PartialReading:
        start_s, jumps, sound = self._now_s(), self._jumps, False
        hold = Hold(self._keys, start_s, self.position(), asyncio.get_running_loop().create_future())
        self._judge.holds.add(hold)
        try:
            while (left_s := self._hold_until_s(hold) - self._now_s()) > 0 and jumps == self._jumps:
                self._news.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left_s):
                        await self._news.wait()
            hold.end_s = self._now_s()
            if vouch:
                await vouch()
            sound = jumps == self._jumps
        finally:
            hold.end_s = min(hold.end_s, time.time())
            self._judge.conclude(hold, sound)
        for ue, phone in self._phones.items():
            if phone.heard_s is None:
                self._judge.advise(ue, "silent")
            elif phone.lags:
                self._judge.advise(ue, "lagging")
        return PartialReading(
            hold.reading, self.settings.wait_s, functools.partial(hold.result, self.settings)
        )

    def end_trial(self) -> None:
        self._judge.holds.clear()

    def position(self) -> Mapping[str, float]:
        return self._phones[self.settings.id[0]].position(time.time())

    def context(self) -> Floats | None:
        """Metres east and north of the origin, for one UE after another. None unless each has a fresh fix."""
        fixes = [phone.position(time.time()) for phone in self._phones.values()]
        if not (all(fixes) and self._origin):
            return None
        if fixes != self._context[0]:
            degrees = np.array([[fix["lat"], fix["lon"]] for fix in fixes])
            self._context = fixes, east_north_m(degrees, np.array([self._origin])).ravel().round(3)
        return np.array(self._context[1])

    def health(self) -> Mapping[str, Mapping[str, Any]]:
        return {ue: phone.health(time.time()) for ue, phone in self._phones.items()}

    def _hold_until_s(self, hold: Hold) -> float:
        """Until the reports are in hand, or else have surely been measured and the slot is used up."""
        settings, slot_end_s = self.settings, self._slot_end_s
        unknown_s = max(slot_end_s or hold.start_s + settings.wait_s, self._patient_until_s)
        until_s = hold.start_s
        for ue, phone in self._phones.items():
            if heard := hold.reports.get(ue):
                until_s = max(until_s, heard.end_s)
            elif (needed_s := phone.hold_until_s(hold.start_s)) is None:
                until_s = max(until_s, unknown_s)
            else:
                until_s = max(until_s, self._within_limit_s(ue, needed_s, hold), slot_end_s or 0.0)
        return until_s

    def _within_limit_s(self, ue: str, needed_s: float, hold: Hold) -> float:
        limit_s = hold.start_s + self.settings.longest_hold_s
        if time.time() > limit_s and needed_s > limit_s and not self._warned:
            self._warned = True
            needs = f"needs each arm held for {needed_s - hold.start_s:.3g} s"
            _log.warning("UE '%s' %s, which is over the bench's 'longest_hold_s'.", ue, needs)
        return min(needed_s, limit_s)

    def _take_report(self, ue: str, payload: bytes, retained: bool, now_s: float) -> None:
        if not self._reports.take():
            self._dropped += 1
            return
        try:
            heard = Heard(ue, Report.parse(payload), now_s)
        except Malformed as error:
            raw = payload[:LONGEST_TEXT].decode(errors="replace")
            if not self._malformed.take():
                self._dropped += 1
            elif self._repeats.is_new(ue, raw):
                self._judge.record(ue, "malformed", {"problem": str(error), "raw": raw})
            return
        report, phone = heard.report, self._phones[ue]
        # With its time, since a restarted publisher counts from the start again.
        if not self._repeats.is_new(ue, report.agent, report.seq, report.time):
            phone.verdicts["repeated"] += 1
        elif retained:
            self._judge.rule(heard, "retained")
        else:
            if phone.heard_s is None:  # Its rhythm is yet to be learned.
                self._patient_until_s = max(self._patient_until_s, now_s + 2 * self.settings.wait_s)
            phone.hear(heard)
            if self._origin is None and (fix := phone.position(now_s)):
                self._origin = fix["lat"], fix["lon"]
                self._record("origin", fix)
            if self.measures and self.settings.clock == "estimated":
                self._ping(ue, _SHORTEST_PING_GAP_S)

    def _judge_ready(self, ue: str, given_up_s: float) -> None:
        for heard in self._phones[ue].ready(given_up_s if self.measures else math.inf):
            if self.measures:
                self._judge.judge(heard)
            else:
                self._judge.rule(heard, "position")

    def _catch_up(self, given_up_s: float) -> None:
        for ue in self._phones:
            self._judge_ready(ue, given_up_s)
        if self._dropped:
            self._record("reports_dropped", {"count": self._dropped})
            self._dropped = 0

    def _ping(self, ue: str, gap_s: float) -> None:
        phone, now_s = self._phones[ue], time.time()
        if self.post and now_s - phone.pinged_s >= gap_s:
            self.post.ping(ue, phone.ping(now_s))

    async def _keep_ticking(self) -> None:
        try:
            while True:
                self._catch_up(self._now_s() - FRESH_S)
                for ue in self._phones:
                    self._ping(ue, PING_EVERY_S / 2)
                await asyncio.sleep(PING_EVERY_S)
        except Exception as error:
            self._failure = error

    def _now_s(self) -> float:
        """Unix time. Nothing timed before a jump of it can be compared with anything after."""
        if self._own_clock.jump_s():
            self._jumps += 1
            self._patient_until_s = time.time() + self.patience_s
            self._slot_end_s = None
            self._judge.holds.clear()
            for phone in self._phones.values():
                phone.forget_times()
            self._record("clock_jump", {})
            self._catch_up(math.inf)
        return time.time()

    def _recall(self) -> None:
        """Carry on from an earlier condition, or from before a resume."""
        for event in self.post.recorded() if self.post else ():
            if event.get("kind") == "origin" and self._origin is None:
                self._origin = event["lat"], event["lon"]
            elif event.get("kind") == "report" and "seq" in event and event["ue"] in self._phones:
                self._repeats.is_new(event["ue"], event.get("agent"), event["seq"], event["ue_time"])
                if event["verdict"] in ("credited", "probe"):
                    self._phones[event["ue"]].note_credit(event.get("cell"))

    def _record(self, kind: str, fields: Mapping[str, Any]) -> None:
        if self.post:
            self.post.record(kind, fields)

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure
