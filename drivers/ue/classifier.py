"""Decides which step each report counts for, if any, and records it once with that verdict."""

import asyncio
import bisect
import collections
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hil.drivers.capabilities import Reading
from hil.drivers.ue.messages import ReceivedReport
from hil.drivers.ue.probe import LagProbe
from hil.drivers.ue.settings import UeSettings
from hil.drivers.ue.state import UeState

_log = logging.getLogger("hil")
_REMEMBERED_HOLDS = 10_000  # Bounds the memory. A report for an earlier step is `too-old`.
_SET_THE_CLOCKS = "set both clocks, or remove the bench's 'clock' and report with 'hil ue'"
_ADVICE = {
    "silent": "no report has come yet; check that it uses this broker, this id and the bench's name",
    "malformed": "a message is not a report; events.jsonl says why",
    "no-clock": "its clock is not known, as it answers no pings; use 'hil ue', or set 'clock: shared'",
    "future": f"a report is stamped in the future; {_SET_THE_CLOCKS}",
    "wrong-clock": f"its clock is not this machine's; {_SET_THE_CLOCKS}",
    "lagging": "even its quickest reports arrive well after their stamps, so each arm is held that much longer; "
    "set both clocks, or if you have checked them and the link is slow, set 'clock: trusted'",
    "slow": "it needs each arm held for {hold_s:.3g} s, which is over the bench's 'longest_hold_s'",
    "wrong-unit": "its power is in another unit than the bench's 'unit'",
    "other-cell": "it is on another cell, whose power is no reward; see the 'cell' setting",
}
_STEP_FIELDS = {"seq", "rsrp_dbm", "snr_db", "window_s", "cell"}


@dataclass(slots=True)
class ArmHold:
    """From when an arm has settled until just before the next is applied, in Unix seconds."""

    keys: Mapping[str, Any]  # Those that name its step.
    start_s: float
    position: Mapping[str, float]
    reading: asyncio.Future[Reading]
    end_s: float = math.inf
    verified: bool | None = None  # None until the bench has said whether the arm stayed in force.
    status: str = "no-report"  # The step's, unless every UE gives a report that counts.
    reports: dict[str, ReceivedReport] = field(default_factory=dict)

    def result(self, settings: UeSettings) -> Reading:
        """A reward only if every UE has a report. One at an end of its scale gives a bound."""
        by_ue = {ue: _details(self.reports[ue]) for ue in settings.id if ue in self.reports}
        first = by_ue.get(settings.id[0], {})
        if len(settings.id) > 1:
            first = {key: first[key] for key in ("lat", "lon") if key in first} | {"ues": by_ue}
        details = {**self.position, **first}
        reports = [received.report for received in self.reports.values()]
        known = [(report, db) for report in reports if (db := settings.level_db(report)) is not None]
        if len(known) < len(settings.id):
            return Reading(None, self.status, None, details)
        least_db = settings.reward_db([-math.inf if report.is_under_scale else db for report, db in known])
        most_db = settings.reward_db([math.inf if report.is_over_scale else db for report, db in known])
        if least_db == most_db:
            return Reading(least_db, "ok", None, details)
        if math.isfinite(most_db) and any(report.is_under_scale for report in reports):
            return Reading(None, "below-range", None, details | {"at_most_db": most_db})
        if math.isfinite(least_db):
            return Reading(None, "clipped", None, details | {"at_least_db": least_db})
        return Reading(None, "no-value", None, details)


def _details(received: ReceivedReport) -> dict[str, Any]:
    return received.report.model_dump(include=_STEP_FIELDS, exclude_none=True) | received.report.fix


class ReportClassifier:
    """Matches reports to `holds`, which are in time order. While a `probe` is set, their levels go to it."""

    def __init__(
        self,
        settings: UeSettings,
        states: Mapping[str, UeState],
        record: Callable[[str, Mapping[str, Any]], None],
    ) -> None:
        self.holds: collections.deque[ArmHold] = collections.deque(maxlen=_REMEMBERED_HOLDS)
        self.probe: LagProbe | None = None
        self._settings, self._states, self._record = settings, states, record
        self._warned: set[tuple[str, str]] = set()

    def classify(self, received: ReceivedReport) -> None:
        """Record the report with its verdict, or keep it until the hold that contains it has ended."""
        state = self._states[received.ue]
        if received.report.is_position_only:
            return self.record_report(received, "position")
        if clock_verdict := state.locate_window(received):
            return self.record_report(received, clock_verdict)
        invalid = state.invalid_reason(received)
        if self.probe:
            if not invalid and (level_db := self._settings.level_db(received.report)) is not None:
                self.probe.levels[received.ue].append((received.report.time, level_db))
            return self.record_report(received, invalid or "lag-probe")
        if not (index := bisect.bisect_right(self.holds, received.start_s, key=lambda hold: hold.start_s)):
            return self.record_report(received, "too-old")
        if received.end_s > (hold := self.holds[index - 1]).end_s:
            return self.record_report(received, "switching")
        if invalid:
            hold.status = invalid
            return self.record_report(received, invalid, hold)
        if received.ue in hold.reports:
            return self.record_report(received, "surplus", hold)
        state.adopt_cell(received.report.cell)
        hold.reports[received.ue] = received
        if hold.verified is not None:
            self._credit(hold, [received])
        return None

    def end_hold(self, hold: ArmHold, verified: bool) -> None:
        """Give the reports that came during the hold their verdicts. `verified`: its arm stayed in force."""
        hold.verified = verified
        self._credit(hold, list(hold.reports.values()))

    def record_report(self, received: ReceivedReport, verdict: str, hold: ArmHold | None = None) -> None:
        """Record a parsed report, with the step of the hold that contains it."""
        step = hold.keys if hold else {}
        fields = {**step, **received.report.as_recorded(), "arrived": received.arrived_s}
        if not math.isnan(received.start_s):
            fields["measured"] = [received.start_s, received.end_s]
        self.record(received.ue, verdict, fields)

    def record(self, ue: str, verdict: str, fields: Mapping[str, Any]) -> None:
        """Count the verdict and write a `report` event."""
        state = self._states[ue]
        state.verdicts[verdict] += 1
        self._record("report", {"ue": ue, "verdict": verdict, **fields})
        # The first reports may well come before the first answer to a ping.
        is_transient = verdict == "no-clock" and math.isfinite(state.clock.since_s)
        if verdict in _ADVICE and not is_transient:
            self.warn_once(ue, verdict)

    def warn_once(self, ue: str, cause: str, **figures: float) -> None:
        """Log the advice for this cause, the first time that it applies to this UE."""
        if (ue, cause) not in self._warned:
            self._warned.add((ue, cause))
            _log.warning("UE '%s': %s.", ue, _ADVICE[cause].format(**figures))

    def _credit(self, hold: ArmHold, reports: list[ReceivedReport]) -> None:
        for received in reports:
            if hold.verified and received.end_s <= hold.end_s:
                self.record_report(received, "credited" if "policy" in hold.keys else "probe", hold)
            else:
                del hold.reports[received.ue]
                self.record_report(received, "switching" if hold.verified else "interrupted", hold)
        if len(hold.reports) == len(self._states) and not hold.reading.done():
            hold.reading.set_result(hold.result(self._settings))
