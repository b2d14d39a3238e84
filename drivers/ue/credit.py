"""Gives every report one verdict and one line in the record."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from hil.drivers.ue.holds import Hold, Holds
from hil.drivers.ue.phone import Heard, Phone
from hil.drivers.ue.probe import LagProbe
from hil.drivers.ue.settings import UeSettings

_log = logging.getLogger("hil")
_SET_THE_CLOCKS = "set both clocks, or remove the bench's 'clock' and report with 'hil ue'"
_ADVICE = {
    "silent": "no report has come yet; check that it uses this broker, this id and the bench's name",
    "malformed": "a message is not a report; events.jsonl says why",
    "no-clock": "its clock is not known, as it answers no pings; use 'hil ue', or set 'clock: shared'",
    "future": f"a report is stamped in the future; {_SET_THE_CLOCKS}",
    "wrong-clock": f"its clock is not this machine's; {_SET_THE_CLOCKS}",
    "lagging": "even its quickest reports arrive well after their stamps, so each arm is held that much longer; "
    "set both clocks, or if you have checked them and the link is slow, set 'clock: trusted'",
    "wrong-unit": "its power is in another unit than the bench's 'unit'",
    "other-cell": "it is on another cell, whose power is no reward; see the 'cell' setting",
}


class Judge:
    def __init__(
        self,
        settings: UeSettings,
        phones: Mapping[str, Phone],
        record: Callable[[str, Mapping[str, Any]], None],
    ) -> None:
        self.holds = Holds()
        self.probe: LagProbe | None = None
        self._settings, self._phones, self._record = settings, phones, record
        self._advised: set[tuple[str, str]] = set()

    def judge(self, heard: Heard) -> None:
        phone = self._phones[heard.ue]
        if heard.report.is_position_only:
            return self.rule(heard, "position")
        if untimed := phone.place(heard):
            return self.rule(heard, untimed)
        flaw, hold = phone.flaw(heard), self.holds.around(heard)
        if self.probe:
            if not flaw and (level_db := self._settings.level_db(heard.report)) is not None:
                self.probe.levels[heard.ue].append((heard.report.time, level_db))
            return self.rule(heard, flaw or "lag-probe")
        if isinstance(hold, str):
            return self.rule(heard, hold)
        if flaw:
            hold.lack = flaw
            return self.rule(heard, flaw, hold)
        if heard.ue in hold.reports:
            return self.rule(heard, "surplus", hold)
        phone.note_credit(heard.report.cell)
        hold.reports[heard.ue] = heard
        if hold.sound is not None:
            self._credit(hold, [heard])
        return None

    def conclude(self, hold: Hold, sound: bool) -> None:
        """The hold has ended, so the reports that came during it can have their verdicts."""
        hold.sound = sound
        self._credit(hold, list(hold.reports.values()))

    def rule(self, heard: Heard, verdict: str, hold: Hold | None = None) -> None:
        fields = {**(hold.keys if hold else {}), **heard.report.as_recorded(), "arrived": heard.arrived_s}
        if not math.isnan(heard.start_s):
            fields["measured"] = [heard.start_s, heard.end_s]
        self.record(heard.ue, verdict, fields)

    def record(self, ue: str, verdict: str, fields: Mapping[str, Any]) -> None:
        phone = self._phones[ue]
        phone.verdicts[verdict] += 1
        self._record("report", {"ue": ue, "verdict": verdict, **fields})
        # The first reports may well come before the first answer to a ping.
        passing = verdict == "no-clock" and math.isfinite(phone.clock.since_s)
        if verdict in _ADVICE and not passing:
            self.advise(ue, verdict)

    def advise(self, ue: str, trouble: str) -> None:
        if (ue, trouble) not in self._advised:
            self._advised.add((ue, trouble))
            _log.warning("UE '%s': %s.", ue, _ADVICE[trouble])

    def _credit(self, hold: Hold, reports: list[Heard]) -> None:
        for heard in reports:
            if hold.sound and heard.end_s <= hold.end_s:
                self.rule(heard, "credited" if "policy" in hold.keys else "probe", hold)
            else:
                del hold.reports[heard.ue]
                self.rule(heard, "switching" if hold.sound else "interrupted", hold)
        if len(hold.reports) == len(self._phones) and not hold.reading.done():
            hold.reading.set_result(hold.result(self._settings))
