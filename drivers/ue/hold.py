"""The time for which one TTI's arm was held, and the reading that its reports make."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hil.drivers.capabilities import Reading
from hil.drivers.ue.messages import ReceivedReport
from hil.drivers.ue.settings import UeSettings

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
