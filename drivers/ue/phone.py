"""What is known of one UE: its clock, its rhythm, its cell and where it is. Times are ours unless named."""

import collections
import math
import secrets
from dataclasses import dataclass
from typing import Any

import orjson

from hil.drivers.ue.cadence import Cadence
from hil.drivers.ue.clocks import FastClock, Offset, PingedClock, SlowClock
from hil.drivers.ue.lag import Lag
from hil.drivers.ue.messages import Pong, Report
from hil.drivers.ue.settings import UeSettings

FRESH_S = 5.0
_OPEN_PINGS = 128
_MOST_WAITING = 10_000
_NOTABLE_LAG_S = 0.25
_REPORTS_TO_SHOW_LAG = 20
_CONTRAST_STEP_DB = 10  # Holds grow in steps, since the step that makes them grow may lose its report.
_OVER_THE_SCALE_DB = 20  # How far a clipped level is taken to lie beyond its value.


@dataclass(slots=True)
class Heard:
    """A report. Once placed, all that it may have measured lies between `start_s` and `end_s`."""

    ue: str
    report: Report
    arrived_s: float
    start_s: float = math.nan
    end_s: float = math.nan


class Phone:
    def __init__(self, settings: UeSettings) -> None:
        self.clock = PingedClock()
        self.cell = None if settings.cell.lower() in ("first", "any") else settings.cell
        self.pinged_s = -math.inf
        self.heard_s: float | None = None
        self.verdicts: collections.Counter[str] = collections.Counter()
        self.lag: Lag | None = None
        self._lowest_db, self._highest_db = math.inf, -math.inf
        self._settings = settings
        self._shared = settings.clock != "estimated"
        self._cadence, self._fast_clock, self._slow_clock = Cadence(), FastClock(), SlowClock()
        self._pings: dict[str, float] = {}
        self._waiting: collections.deque[Heard] = collections.deque()
        self._last_offset: Offset | None = None
        self._fix: tuple[Heard, float] | None = None
        self._serving: tuple[object, float] | None = None  # The cell of the latest report, and its end.
        self._handover_s = -math.inf

    def ping(self, now_s: float) -> bytes:
        nonce = secrets.token_hex(8)
        self._pings[nonce] = self.pinged_s = now_s
        if len(self._pings) > _OPEN_PINGS:
            del self._pings[next(iter(self._pings))]
        return orjson.dumps({"nonce": nonce})

    def pong(self, pong: Pong, now_s: float) -> None:
        if (asked_s := self._pings.pop(pong.nonce, None)) is not None:
            self.clock.add(pong, asked_s, now_s)
            self._last_offset = self.clock.offset(now_s)

    def forget_times(self) -> None:
        self.clock.forget()
        self._slow_clock = SlowClock()
        self._pings.clear()
        self._fix, self._serving, self._handover_s, self.pinged_s = None, None, -math.inf, -math.inf

    def hear(self, heard: Heard) -> None:
        report, offset = heard.report, self._offset(heard.arrived_s)
        self.heard_s = heard.arrived_s
        self._waiting.append(heard)
        from_the_future = offset is not None and report.time - offset.high_s > heard.arrived_s
        self._fast_clock.note(report, heard.arrived_s, from_the_future)
        if from_the_future:
            return
        self._slow_clock.note(report, heard.arrived_s)
        if not report.is_position_only:
            self._cadence.note(report.time, report.window_s)
        if report.fix and not (self.position(heard.arrived_s) and self._is_older(report)):
            self._fix = heard, report.time - offset.high_s if offset else heard.arrived_s

    def ready(self, given_up_s: float) -> list[Heard]:
        """The reports that can be judged now, and those that arrived before `given_up_s`.

        On an estimated clock each waits for a later ping's answer, which shows that the clock was not set.
        """
        until_s, waiting, ready = max(self.clock.checked_s, given_up_s), self._waiting, []
        while waiting and (self._shared or waiting[0].arrived_s <= until_s or len(waiting) > _MOST_WAITING):
            ready.append(waiting.popleft())
        return ready

    def place(self, heard: Heard) -> str | None:
        """Put the report's window on our clock, or return why that cannot be done."""
        report, clock = heard.report, self.clock
        now = self._offset(heard.arrived_s)
        offset = now and self._offset(report.time - now.high_s)
        if offset is None or not (self._shared or clock.checked_s >= heard.arrived_s):
            return "no-clock"
        if report.time - offset.high_s > heard.arrived_s:
            return "future"
        self._note_level(report)
        reach_s = max(report.window_s + self._settings.smoothing_s, self.memory_s)
        heard.start_s = report.time - reach_s - offset.high_s
        latest_s = report.time - self._low_s(offset, report.time - offset.high_s)
        heard.end_s = max(report.time - offset.low_s, min(latest_s, heard.arrived_s))
        if not self._shared:
            vouched = heard.start_s >= clock.since_s and report.agent in (None, clock.agent)
            return None if vouched else "no-clock"
        contradicted = self._last_offset and not self._last_offset.meets(offset)
        return "wrong-clock" if contradicted or self._fast_clock.stamped(report, heard.arrived_s) else None

    def flaw(self, heard: Heard) -> str | None:
        """Why a placed report is no reward, whichever arm was in force."""
        report, settings = heard.report, self._settings
        if report.cell is not None and not (self._serving and heard.end_s < self._serving[1]):
            if self._serving and report.cell != self._serving[0]:
                self._handover_s = heard.end_s
            self._serving = report.cell, heard.end_s
        if settings.level_db(report) is None:
            return "no-value"
        if settings.uses_power and report.unit not in (None, settings.unit):
            return "wrong-unit"
        if (
            self.cell is not None
            and report.cell is not None
            and str(report.cell).lower() != self.cell.lower()
        ):
            return "other-cell"
        return "cell-change" if heard.start_s < self._handover_s else None

    def note_credit(self, cell: object) -> None:
        if self.cell is None and cell is not None and self._settings.cell.lower() == "first":
            self.cell = str(cell)

    def hold_until_s(self, start_s: float) -> float | None:
        """How long an arm applied at `start_s` must stay for a report to count. None if that is unknown."""
        if (offset := self._offset(start_s)) is None:
            return None
        start_s = start_s if self._shared else max(start_s, self.clock.since_s)
        stamp_s = start_s + offset.high_s
        end_s = self._cadence.first_end_s(stamp_s + self._settings.smoothing_s, stamp_s + self.memory_s)
        return None if end_s is None else end_s - self._low_s(offset, start_s)

    @property
    def memory_s(self) -> float:
        """How long before its stamp a report may show an arm, at the widest contrast that the UE has seen."""
        steps = math.ceil(max(self._highest_db - self._lowest_db, 0.0) / _CONTRAST_STEP_DB)
        return max(self.lag.memory_s(steps * _CONTRAST_STEP_DB), 0.0) if self.lag else 0.0

    def rhythm_s(self) -> float | None:
        """The hold that a UE with no lag needs at the worst phase. None if that is unknown."""
        offset, wait_s = self._offset(self.heard_s or 0.0), self._cadence.longest_wait_s()
        return None if offset is None or wait_s is None else wait_s + offset.high_s - self.least_offset_s()

    def least_offset_s(self) -> float:
        """The least that its clock can be ahead of ours, as of its last report."""
        at_s = self.heard_s or 0.0
        return self._low_s(offset, at_s) if (offset := self._offset(at_s)) else 0.0

    def slack_s(self) -> float:
        """How far a shared clock may run behind, beyond its stated error."""
        return offset.low_s - self.least_offset_s() if (offset := self._offset(self.heard_s or 0.0)) else 0.0

    @property
    def lags(self) -> bool:
        """Whether holds are much longer for a shared clock that may run behind."""
        known = self._settings.clock == "shared" and self._slow_clock.reports >= _REPORTS_TO_SHOW_LAG
        return known and self.slack_s() > _NOTABLE_LAG_S

    def position(self, now_s: float) -> dict[str, float]:
        return self._fix[0].report.fix if self._fix and now_s - self._fix[1] < FRESH_S else {}

    def health(self, now_s: float) -> dict[str, Any]:
        age_s = None if self.heard_s is None else round(now_s - self.heard_s, 3)
        health = {
            "state": "ok" if age_s is not None and age_s < FRESH_S else "no-reports",
            "age_s": age_s,
            "reports": dict(self.verdicts),
        }
        if offset := self._last_offset:
            health["clock_offset_s"] = round((offset.low_s + offset.high_s) / 2, 6)
            health["clock_error_s"] = round((offset.high_s - offset.low_s) / 2, 6)
        return health

    def _offset(self, at_s: float) -> Offset | None:
        error_s = self._settings.clock_error_s
        return Offset(-error_s, error_s) if self._shared else self.clock.offset(at_s)

    def _low_s(self, offset: Offset, at_s: float) -> float:
        """The least that the offset can be. A shared clock is believed as far as it is borne out."""
        if not self._shared:
            return offset.low_s
        bounds_s = [self._slow_clock.low_s(at_s)]
        if pinged := self.clock.offset(at_s):
            bounds_s.append(pinged.low_s)
        if self._settings.clock == "trusted" and self.lag and self.lag.lead_s is not None:
            bounds_s.append(offset.low_s - self.lag.lead_s)
        return min(offset.low_s, max(bounds_s))

    def _note_level(self, report: Report) -> None:
        if (level_db := self._settings.level_db(report)) is not None:
            self._lowest_db = min(self._lowest_db, level_db)
            self._highest_db = max(self._highest_db, level_db + _OVER_THE_SCALE_DB * report.is_over_scale)

    def _is_older(self, report: Report) -> bool:
        return self._fix is not None and report.time < self._fix[0].report.time
