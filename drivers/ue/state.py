"""What is known of one UE: its clock, report timing, lag, cell and position."""

import collections
import math
import secrets
from typing import Any

import orjson

from hil.drivers.ue.clocks import ClockAheadDetector, ClockBehindBound, OffsetBounds, PingOffsetEstimator
from hil.drivers.ue.lag import Lag
from hil.drivers.ue.messages import Pong, ReceivedReport, Report
from hil.drivers.ue.settings import UeSettings
from hil.drivers.ue.timing import ReportTiming

FRESH_S = 5.0  # How long a fix or a report counts as current, and how long a report waits for a pong.
_OPEN_PINGS = 128  # Unanswered ones that are remembered: 2.5 s or more of them.
_MOST_PENDING = 10_000  # Reports that may wait for a pong, which bounds their memory.
_NOTABLE_SLACK_S = 0.25  # Holds that are this much longer are worth a warning,
_REPORTS_TO_WARN = 20  # once enough reports have come for one of them to have been quick.
_CONTRAST_STEP_DB = 10  # Holds grow in steps, since the step that makes them grow may lose its report.
_OVER_THE_SCALE_DB = 20  # How far a clipped level is taken to lie beyond its value.


class UeState:
    """Times are Unix seconds on the controller's clock, except a report's own `time`."""

    def __init__(self, settings: UeSettings) -> None:
        self.clock = PingOffsetEstimator()
        self._cell = None if settings.cell.lower() in ("first", "any") else settings.cell.lower()
        self.pinged_s = -math.inf
        self.last_arrival_s: float | None = None
        self.verdicts: collections.Counter[str] = collections.Counter()
        self.lag: Lag | None = None
        self._lowest_db, self._highest_db = math.inf, -math.inf
        self._settings = settings
        self._shared = settings.clock != "estimated"
        self._timing, self._ahead, self._behind = ReportTiming(), ClockAheadDetector(), ClockBehindBound()
        self._pings: dict[str, float] = {}
        self._pending: collections.deque[ReceivedReport] = collections.deque()
        self._last_offset: OffsetBounds | None = None
        self._fix: tuple[ReceivedReport, float] | None = None
        self._serving: tuple[object, float] | None = None  # The cell of the latest report, and its end.
        self._handover_s = -math.inf

    def make_ping(self, now_s: float) -> bytes:
        """The payload of a ping that is sent now."""
        nonce = secrets.token_hex(8)
        self._pings[nonce] = self.pinged_s = now_s
        if len(self._pings) > _OPEN_PINGS:
            del self._pings[next(iter(self._pings))]
        return orjson.dumps({"nonce": nonce})

    def add_pong(self, pong: Pong, now_s: float) -> None:
        """Narrow the clock's offset, if this answers one of our pings."""
        if (asked_s := self._pings.pop(pong.nonce, None)) is not None:
            self.clock.add(pong, asked_s, now_s)
            self._last_offset = self.clock.offset(now_s)

    def reset_times(self) -> None:
        """Discard all that was timed before a jump of the controller's clock."""
        self.clock.reset()
        self._behind = ClockBehindBound()
        self._pings.clear()
        self._fix, self._serving, self._handover_s, self.pinged_s = None, None, -math.inf, -math.inf

    def add_report(self, received: ReceivedReport) -> None:
        """Queue a report for `pop_ready`, and learn from its stamp and its position."""
        report, offset = received.report, self._offset(received.arrived_s)
        self.last_arrival_s = received.arrived_s
        self._pending.append(received)
        from_the_future = offset is not None and report.time - offset.high_s > received.arrived_s
        self._ahead.add(report, received.arrived_s, from_the_future)
        if from_the_future:
            return
        self._behind.add(report, received.arrived_s)
        if not report.is_position_only:
            self._timing.add(report.time, report.window_s)
        is_older = self._fix is not None and report.time < self._fix[0].report.time
        if report.fix and not (is_older and self.position(received.arrived_s)):
            self._fix = received, report.time - offset.high_s if offset else received.arrived_s

    def pop_ready(self, expired_s: float) -> list[ReceivedReport]:
        """The reports that can be classified now, and those that arrived before `expired_s`.

        On an estimated clock each waits for a later ping's answer, which shows that the clock was not set.
        """
        until_s, pending, ready = max(self.clock.checked_s, expired_s), self._pending, []
        while pending and (self._shared or pending[0].arrived_s <= until_s or len(pending) > _MOST_PENDING):
            ready.append(pending.popleft())
        return ready

    def locate_window(self, received: ReceivedReport) -> str | None:
        """Put the report's window on our clock, or return why that cannot be done."""
        report, clock = received.report, self.clock
        now = self._offset(received.arrived_s)
        offset = now and self._offset(report.time - now.high_s)
        if offset is None or not (self._shared or clock.checked_s >= received.arrived_s):
            return "no-clock"
        if report.time - offset.high_s > received.arrived_s:
            return "future"
        self._widen_level_range(report)
        reach_s = max(report.window_s + self._settings.smoothing_s, self.memory_s)
        received.start_s = report.time - reach_s - offset.high_s
        latest_s = report.time - self._low_s(offset, report.time - offset.high_s)
        received.end_s = max(report.time - offset.low_s, min(latest_s, received.arrived_s))
        if not self._shared:
            is_covered = received.start_s >= clock.since_s and report.agent in (None, clock.agent)
            return None if is_covered else "no-clock"
        contradicted = self._last_offset and not self._last_offset.overlaps(offset)
        return "wrong-clock" if contradicted or self._ahead.is_ahead(report, received.arrived_s) else None

    def invalid_reason(self, received: ReceivedReport) -> str | None:
        """Why a located report is no reward, whichever arm was in force."""
        report, settings = received.report, self._settings
        if report.cell is not None and not (self._serving and received.end_s < self._serving[1]):
            if self._serving and report.cell != self._serving[0]:
                self._handover_s = received.end_s
            self._serving = report.cell, received.end_s
        if settings.level_db(report) is None:
            return "no-value"
        if settings.uses_power and report.unit not in (None, settings.unit):
            return "wrong-unit"
        if self._cell is not None and report.cell is not None and str(report.cell).lower() != self._cell:
            return "other-cell"
        return "cell-change" if received.start_s < self._handover_s else None

    def adopt_cell(self, cell: object) -> None:
        """Under `cell: first`, count only this cell from now on, unless one is chosen already."""
        if self._cell is None and cell is not None and self._settings.cell.lower() == "first":
            self._cell = str(cell).lower()

    def hold_until_s(self, start_s: float) -> float | None:
        """How long an arm applied at `start_s` must stay for a report to count. None if that is unknown."""
        if (offset := self._offset(start_s)) is None:
            return None
        start_s = start_s if self._shared else max(start_s, self.clock.since_s)
        stamp_s = start_s + offset.high_s
        end_s = self._timing.first_end_s(stamp_s + self._settings.smoothing_s, stamp_s + self.memory_s)
        return None if end_s is None else end_s - self._low_s(offset, start_s)

    @property
    def memory_s(self) -> float:
        """How long before its stamp a report may show an arm, at the widest contrast that the UE has seen."""
        steps = math.ceil(max(self._highest_db - self._lowest_db, 0.0) / _CONTRAST_STEP_DB)
        return max(self.lag.memory_s(steps * _CONTRAST_STEP_DB), 0.0) if self.lag else 0.0

    def shortest_hold_s(self) -> float | None:
        """The hold that a UE with no lag needs at the worst phase. None if that is unknown."""
        offset, wait_s = self._offset(self.last_arrival_s or 0.0), self._timing.longest_wait_s()
        return None if offset is None or wait_s is None else wait_s + offset.high_s - self.least_offset_s()

    def least_offset_s(self) -> float:
        """The least that its clock can be ahead of ours, as of its last report."""
        at_s = self.last_arrival_s or 0.0
        return self._low_s(offset, at_s) if (offset := self._offset(at_s)) else 0.0

    def slack_s(self) -> float:
        """How far a shared clock may run behind, beyond its stated error."""
        return -self._settings.clock_error_s - self.least_offset_s() if self._shared else 0.0

    @property
    def seems_behind(self) -> bool:
        """Whether a shared clock may run so far behind that holds are much longer."""
        known = self._settings.clock == "shared" and self._behind.reports >= _REPORTS_TO_WARN
        return known and self.slack_s() > _NOTABLE_SLACK_S

    def position(self, now_s: float) -> dict[str, float]:
        """`lat` and `lon`, or nothing without a fresh fix."""
        return self._fix[0].report.fix if self._fix and now_s - self._fix[1] < FRESH_S else {}

    def health(self, now_s: float) -> dict[str, Any]:
        """This UE's entry in the run's status."""
        age_s = None if self.last_arrival_s is None else round(now_s - self.last_arrival_s, 3)
        health = {
            "state": "ok" if age_s is not None and age_s < FRESH_S else "no-reports",
            "age_s": age_s,
            "reports": dict(self.verdicts),
        }
        if offset := self._last_offset:
            health["clock_offset_s"] = round((offset.low_s + offset.high_s) / 2, 6)
            health["clock_error_s"] = round((offset.high_s - offset.low_s) / 2, 6)
        return health

    def _offset(self, at_s: float) -> OffsetBounds | None:
        error_s = self._settings.clock_error_s
        return OffsetBounds(-error_s, error_s) if self._shared else self.clock.offset(at_s)

    def _low_s(self, offset: OffsetBounds, at_s: float) -> float:
        """The least that the offset can be. For a shared clock, the evidence may put it below the stated error."""
        if not self._shared:
            return offset.low_s
        bounds_s = [self._behind.low_s(at_s)]
        if pinged := self.clock.offset(at_s):
            bounds_s.append(pinged.low_s)
        if self._settings.clock == "trusted" and self.lag and self.lag.lead_s is not None:
            bounds_s.append(offset.low_s - self.lag.lead_s)
        return min(offset.low_s, max(bounds_s))

    def _widen_level_range(self, report: Report) -> None:
        if (level_db := self._settings.level_db(report)) is not None:
            self._lowest_db = min(self._lowest_db, level_db)
            self._highest_db = max(self._highest_db, level_db + _OVER_THE_SCALE_DB * report.is_over_scale)
