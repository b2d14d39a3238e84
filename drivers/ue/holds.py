"""When each TTI's arm was in force, and the reports that count for it."""

import asyncio
import bisect
import collections
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hil.drivers.capabilities import Reading
from hil.drivers.ue.phone import Heard
from hil.drivers.ue.settings import UeSettings

REMEMBERED_HOLDS = 10_000
_STEP_FIELDS = {"seq", "rsrp_dbm", "snr_db", "window_s", "cell"}


@dataclass(slots=True)
class Hold:
    """It begins once the arm has settled, and ends before anything else is applied."""

    keys: Mapping[str, Any]
    start_s: float
    position: Mapping[str, float]
    reading: asyncio.Future[Reading]
    end_s: float = math.inf
    sound: bool | None = None  # None until the bench has said whether the arm stayed in force.
    lack: str = "no-report"
    reports: dict[str, Heard] = field(default_factory=dict)

    def result(self, settings: UeSettings) -> Reading:
        """A reward only if every UE has a report. One at an end of its scale gives a bound."""
        by_ue = {ue: _details(self.reports[ue]) for ue in settings.id if ue in self.reports}
        first = by_ue.get(settings.id[0], {})
        if len(settings.id) == 1:
            details = {**self.position, **first}
        else:
            details = {
                **self.position,
                **{key: first[key] for key in ("lat", "lon") if key in first},
                "ues": by_ue,
            }
        reports = [heard.report for heard in self.reports.values()]
        known = [(report, db) for report in reports if (db := settings.level_db(report)) is not None]
        if len(known) < len(settings.id):
            return Reading(None, self.lack, None, details)
        least_db = settings.reward_db([-math.inf if report.is_under_scale else db for report, db in known])
        most_db = settings.reward_db([math.inf if report.is_over_scale else db for report, db in known])
        if least_db == most_db:
            return Reading(least_db, "ok", None, details)
        if math.isfinite(most_db) and any(report.is_under_scale for report in reports):
            return Reading(None, "below-range", None, details | {"at_most_db": most_db})
        if math.isfinite(least_db):
            return Reading(None, "clipped", None, details | {"at_least_db": least_db})
        return Reading(None, "no-value", None, details)


def _details(heard: Heard) -> dict[str, Any]:
    return heard.report.model_dump(include=_STEP_FIELDS, exclude_none=True) | heard.report.fix


class Holds:
    def __init__(self) -> None:
        self._holds: collections.deque[Hold] = collections.deque(maxlen=REMEMBERED_HOLDS)

    def add(self, hold: Hold) -> None:
        self._holds.append(hold)

    def clear(self) -> None:
        self._holds.clear()

    def around(self, heard: Heard) -> Hold | str:
        """The hold that contains the report's whole window, or else why there is none."""
        index = bisect.bisect_right(self._holds, heard.start_s, key=lambda hold: hold.start_s)
        if not index:
            return "too-old"
        hold = self._holds[index - 1]
        return hold if heard.end_s <= hold.end_s else "switching"
