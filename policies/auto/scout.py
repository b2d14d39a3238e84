"""Looks away from a tracked lobe now and then, since a side lobe tracks as well as the main one."""

import math
from collections import deque

import numpy as np

from hil.policies.spaces import Floats

# The loss that looking may cost, in dB a TTI: always, and for each dB that the level has fallen.
_ALLOWANCE, _ALLOWANCE_PER_DB = 0.015, 0.06
_USUAL_FALL_DB = 4.2
_MOST_SAVED_DB = 20.0
_SETTLING_TTIS = 6


class Scout:
    def __init__(self, points: Floats, rng: np.random.Generator) -> None:
        self._points = points
        self._lengths = (points**2).sum(axis=1)
        self._stale = 50 + rng.random(len(points))  # roughly the TTIs since each arm's lobe was read
        self._sent: deque[int] = deque(maxlen=16)
        self._saved_db, self._cost_db, self._looking = -1.0, 5.0, False
        self.level_db = self._high_db = self._checked_db = 0.0
        self._trail, self._since_leap = points[0], _SETTLING_TTIS
        self._home = points[0]  # where the lobe was when its level was last high

    def _closeness(self, point: Floats, width: float) -> Floats:
        squares = self._lengths - self._points @ (2 * point) + point @ point
        return np.asarray(np.exp(np.clip(squares / -(width**2), -30.0, 0.0)))

    def was_sent(self, t: int) -> bool:
        return t in self._sent

    def choose(self, t: int, peak: Floats, width: float) -> int | None:
        """An arm to look at, if one can be afforded: a stale one, by choice beside the lobe or back home."""
        # Never twice in a row: only readings of the lobe itself can show that a blockage is over.
        self._looking = self._saved_db > 0 and not self._looking
        if not self._looking:
            return None
        appeal = 0.12 + self._closeness(peak, 4 * width) - self._closeness(peak, 2 * width)
        if self.level_db < self._high_db - 2:
            appeal += 0.2 + self._closeness(self._home, 1.5 * width)
        arm = int((np.sqrt(self._stale) * appeal).argmax())
        self._stale *= 1 - self._closeness(self._points[arm], width)
        self._sent.append(t)
        self._saved_db -= self._cost_db
        return arm

    def learn(self, t: int, arm: int, reward_db: float, peak: Floats, width: float) -> None:
        if self.was_sent(t):
            cost_db = max(self.level_db - reward_db, 0.7)
            self._saved_db += self._cost_db - cost_db
            self._cost_db += 0.3 * (cost_db - self._cost_db)
        if not self.was_sent(t) or reward_db > self.level_db:
            self.level_db += 0.3 * (reward_db - self.level_db)
        # A rise in the level may be a new source, of which earlier looks say nothing.
        risen = self.level_db > self._checked_db + 2
        self._checked_db = self.level_db if risen else min(self._checked_db, self.level_db + 0.5)
        self._stale += 30 if risen else 1
        self._stale *= 1 - self._closeness(self._points[arm], width)
        # A leap may have landed on a side lobe, so both flanks are due a look once the lobe has settled.
        self._trail = self._trail + 0.25 * (peak - self._trail)
        self._since_leap = 0 if math.dist(peak, self._trail) > 1.5 * width else self._since_leap + 1
        if self._since_leap == _SETTLING_TTIS:
            self._stale += 100
            self._saved_db = max(self._saved_db, 1.5 * min(self._cost_db, 6.0))
        fall_db = self._high_db - self.level_db
        self._high_db -= fall_db * (0.002 if fall_db > 0 else 0.1)
        if fall_db < 2:
            self._home = peak
        earned_db = _ALLOWANCE + _ALLOWANCE_PER_DB * max(fall_db - _USUAL_FALL_DB, 0)
        self._saved_db = min(self._saved_db + earned_db, _MOST_SAVED_DB)
