"""How far a UE's reports trail the arm in force, from its response to switches between two arms."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

LEAST_CONTRAST_DB = 5.0  # Whole-dB reports cannot resolve a smaller step.
_REPORT_STEP_DB = 1.0  # Modems report whole decibels.
_RISE_TAUS = 1.6  # A filter of power rises to within 1 dB in this many time constants.
_ALLOWED_DB = 0.3  # How much an earlier arm may move a reward.

LevelSample: TypeAlias = tuple[float, float]  # Seconds since the switch, and the level in dB.
FitFailure: TypeAlias = Literal["no-contrast", "unsettled"]


def _excess(level_db: float) -> float:
    """The log of the power that raises a level by `level_db`, relative to that level."""
    return math.log(10 ** (level_db / 10) - 1)


@dataclass(frozen=True)
class Lag:
    """A step response. Times run from a switch to the stamp of a report.

    A filter's tail decays as exp(-t / tau), in dB or in power. Which of them a modem uses cannot be told from a
    small step, so `tau_db_s` and `tau_power_s` give its time constant on either assumption.
    """

    lag_s: float  # Until then, every report is nearer the earlier arm's level.
    smear_s: float  # This much later, every report is within `residual_db` of the new level.
    lead_s: float | None  # Reports stamped earlier than this before a switch do not show it.
    contrast_db: float
    residual_db: float
    tau_db_s: float
    tau_power_s: float

    def memory_s(self, contrast_db: float) -> float:
        """How long before its stamp a report must have had its arm, after an arm `contrast_db` away."""
        contrast_db = max(contrast_db, self.contrast_db)
        in_db = math.log(contrast_db / self.contrast_db * self.residual_db / _ALLOWED_DB)
        in_power = (
            _excess(contrast_db)
            - _excess(self.contrast_db)
            + _excess(self.residual_db)
            - _excess(_ALLOWED_DB)
        )
        return self.lag_s + self.smear_s + max(self.tau_db_s * in_db, self.tau_power_s * in_power)


def assumed_lag(settled_s: float = 0.0) -> Lag:
    """For a UE whose lag could not be measured, and that takes at least `settled_s`.

    An idle modem may measure once in 1.28 s and filter over two such cycles (3GPP TS 38.133).
    """
    settled_s = max(settled_s, 2.56)
    return Lag(0.0, settled_s, None, 10.0, 1.0, settled_s / 8, settled_s / 8)


def final_db(reports: Sequence[LevelSample]) -> float:
    """The level at which the reports of one arm end."""
    return statistics.median(level_db for _, level_db in reports[2 * len(reports) // 3 :])


def fit_lag(dwells: Sequence[tuple[bool, float, Sequence[LevelSample]]], slack_s: float) -> Lag | FitFailure:
    """Each dwell gives which of the two arms was in force, for how many seconds, and its reports in order.

    Their times are the latest at which they can have been made, which is `slack_s` after their stamps.
    """
    if any(len(reports) < 2 for _, _, reports in dwells):
        return "no-contrast"
    late_db = [db - final_db(reports) for *_, reports in dwells for _, db in reports[len(reports) // 2 :]]
    noise_db = math.sqrt(statistics.fmean(db**2 for db in late_db))
    switches, towards_first_db = [], []
    for (was, held_s, before), (arm, dwell_s, after) in itertools.pairwise(dwells):
        if arm != was:
            switch = _Switch([(before[-1][0] - held_s, before[-1][1]), *after], final_db(before), dwell_s)
            switches.append(switch)
            towards_first_db.append(switch.step_db if arm else -switch.step_db)
    # Fading, or reports that are a whole dwell late, do not follow every switch.
    if max(min(towards_first_db), -max(towards_first_db)) < max(LEAST_CONTRAST_DB, 2 * noise_db):
        return "no-contrast"
    if any(switch.passing_s(_REPORT_STEP_DB)[0] > switch.dwell_s / 2 for switch in switches):
        return "unsettled"

    contrast_db = statistics.median(map(abs, towards_first_db))
    residual_db = min(1.5 * _REPORT_STEP_DB + noise_db, contrast_db / 3)
    left_db = residual_db - _REPORT_STEP_DB / 2  # Rounding hides the rest.
    falls, rises = [s for s in switches if s.step_db < 0], [s for s in switches if s.step_db > 0]
    lag_s, settled_s = _passing_s(switches, 0, 0.5)[0], _passing_s(switches, left_db)[1]
    fall_lag_s, fallen_s = _passing_s(falls or rises, 0, 0.5)[0], _passing_s(falls or rises, left_db)[1]
    tau_power_s = (fallen_s - fall_lag_s) / (_excess(contrast_db / 2) - _excess(residual_db))
    # In power a fall outlasts a rise by this many time constants, which bounds them too.
    if rises and (longer := _excess(contrast_db) - _excess(residual_db) - _RISE_TAUS) > 0:
        risen_s = _passing_s(rises, left_db)[0]
        tau_power_s = min(tau_power_s, max(fallen_s - risen_s, 0.0) / longer)
    unmoved_s = _passing_s(switches, -_REPORT_STEP_DB, 1.0)[0]
    return Lag(
        lag_s=lag_s - slack_s,
        smear_s=settled_s - lag_s,
        lead_s=max(slack_s - unmoved_s, 0.0),
        contrast_db=contrast_db,
        residual_db=residual_db,
        tau_db_s=(settled_s - lag_s) / math.log(contrast_db / 2 / residual_db),
        tau_power_s=tau_power_s,
    )


class _Switch:
    """The reports of a dwell, led by the last one before it."""

    def __init__(self, reports: Sequence[LevelSample], earlier_db: float, dwell_s: float) -> None:
        self.reports, self._final_db, self.dwell_s = reports, final_db(reports[1:]), dwell_s
        self.step_db = self._final_db - earlier_db

    def passing_s(self, left_db: float) -> tuple[float, float]:
        """The times of the two reports between which the level first came within `left_db` of its end."""
        sign = math.copysign(1, self.step_db)
        return next(
            (before_s, after_s)
            for (before_s, _), (after_s, level_db) in itertools.pairwise(self.reports)
            if sign * (self._final_db - level_db) <= left_db
        )


def _passing_s(switches: Sequence[_Switch], left_db: float, share: float = 0.0) -> tuple[float, float]:
    """The times of the last report before any switch passes a level, and of the first after all have.

    That level is `left_db`, plus a `share` of the step, from the end.
    """
    passings_s = [switch.passing_s(left_db + share * abs(switch.step_db)) for switch in switches]
    first_s, last_s = min(after_s for _, after_s in passings_s), max(before_s for before_s, _ in passings_s)
    times_s = [at_s for switch in switches for at_s, _ in switch.reports]
    return max(at_s for at_s in times_s if at_s < first_s), min(at_s for at_s in times_s if at_s > last_s)
