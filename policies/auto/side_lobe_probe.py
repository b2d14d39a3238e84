"""Probes away from a tracked lobe now and then, since a tracker cannot tell a side lobe from the main one."""

import math
from collections import deque

import numpy as np

from hil.policies.spaces import Floats

# The loss that probes may cost, in dB a TTI: always, and for each dB that the level is down beyond a usual fade.
_BUDGET_RATE, _BUDGET_RATE_PER_DB, _USUAL_FADE_DB = 0.015, 0.06, 4.2
_MAX_BUDGET_DB = 20.0
_CHANGE_DB = 2  # a rise or fall of the level that counts as a change
_SETTLING_TTIS = 6  # after the lobe has jumped
_FIRST_AGE, _AGE_ON_RISE, _AGE_ON_JUMP = 50, 30, 100  # TTIs added to every arm's age, to make probes due
_SMOOTHING = 0.3  # per reading, of the level and of a probe's cost


class SideLobeProbe:
    """Spends a budget of loss on arms at `points` (K, D) that have not been read lately. Its rules are empirical.

    `peak` (D,) and `width` are the tracked lobe's, in the unit of `points`. `level_db` is its smoothed reading.
    """

    def __init__(self, points: Floats, rng: np.random.Generator) -> None:
        self._points = points
        self._lengths = (points**2).sum(axis=1)
        self._ages = _FIRST_AGE + rng.random(len(points))  # roughly the TTIs since each arm's lobe was read
        self.ttis: deque[int] = deque(maxlen=16)  # of the latest probes
        self._budget_db, self._cost_db, self._probing = -1.0, 5.0, False
        self.level_db = self._high_db = self._checked_db = 0.0
        self._smoothed_peak, self._since_jump = points[0], _SETTLING_TTIS
        self._last_strong_peak = points[0]

    def _closeness(self, point: Floats, width: float) -> Floats:
        squares = self._lengths - self._points @ (2 * point) + point @ point
        return np.asarray(np.exp(np.clip(squares / -(width**2), -30.0, 0.0)))

    def choose(self, t: int, peak: Floats, width: float) -> int | None:
        """An arm to probe, if the budget allows. It prefers those beside the lobe, or where it was last strong."""
        # Never twice in a row: only readings of the lobe itself can show that a blockage is over.
        self._probing = self._budget_db > 0 and not self._probing
        if not self._probing:
            return None
        priority = 0.12 + self._closeness(peak, 4 * width) - self._closeness(peak, 2 * width)
        if self.level_db < self._high_db - _CHANGE_DB:
            priority += 0.2 + self._closeness(self._last_strong_peak, 1.5 * width)
        arm = int((np.sqrt(self._ages) * priority).argmax())
        self._ages *= 1 - self._closeness(self._points[arm], width)
        self.ttis.append(t)
        self._budget_db -= self._cost_db
        return arm

    def learn(self, t: int, arm: int, reward_db: float, peak: Floats, width: float) -> None:
        """Charge a probe its true loss, and update the level, the ages and the budget."""
        if was_probe := t in self.ttis:
            cost_db = max(self.level_db - reward_db, 0.7)
            self._budget_db += self._cost_db - cost_db
            self._cost_db += _SMOOTHING * (cost_db - self._cost_db)
        if not was_probe or reward_db > self.level_db:
            self.level_db += _SMOOTHING * (reward_db - self.level_db)
        # A rise in the level may be a new source, of which earlier probes say nothing.
        risen = self.level_db > self._checked_db + _CHANGE_DB
        self._checked_db = self.level_db if risen else min(self._checked_db, self.level_db + 0.5)
        self._ages += _AGE_ON_RISE if risen else 1
        self._ages *= 1 - self._closeness(self._points[arm], width)
        # A jump may have landed on a side lobe, so both sides are due a probe once the lobe has settled.
        self._smoothed_peak = self._smoothed_peak + 0.25 * (peak - self._smoothed_peak)
        self._since_jump = 0 if math.dist(peak, self._smoothed_peak) > 1.5 * width else self._since_jump + 1
        if self._since_jump == _SETTLING_TTIS:
            self._ages += _AGE_ON_JUMP
            self._budget_db = max(self._budget_db, 1.5 * min(self._cost_db, 6.0))
        fade_db = self._high_db - self.level_db
        self._high_db -= fade_db * (0.002 if fade_db > 0 else 0.1)
        if fade_db < _CHANGE_DB:
            self._last_strong_peak = peak
        earned_db = _BUDGET_RATE + _BUDGET_RATE_PER_DB * max(fade_db - _USUAL_FADE_DB, 0)
        self._budget_db = min(self._budget_db + earned_db, _MAX_BUDGET_DB)
