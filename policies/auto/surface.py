"""The models of a surface: a search for the strongest path, then filters that differ in how fast it all fades."""

import numpy as np

from hil.policies.auto.aperture import Aperture, Waves
from hil.policies.auto.bearing import Bearing
from hil.policies.auto.contest import Contest
from hil.policies.auto.field import Field
from hil.policies.spaces import DiscreteTorus, Floats, Integers

_FADING_PER_TTI = {"still field": 1e-6, "slow field": 0.0013, "fast field": 0.012}
_MOST_WAVES = 256
_LOST_DB = 9.0  # a fall in the reward that starts the search again


class SurfaceModels:
    def __init__(self, space: DiscreteTorus, seed: int) -> None:
        rng, aperture = np.random.default_rng(seed), Aperture(space)
        waves = Waves(aperture, 1, _MOST_WAVES)
        self._bearing = Bearing(aperture, rng)
        self._names = list(_FADING_PER_TTI)
        self._fields = [Field(aperture, waves, rng, fading) for fading in _FADING_PER_TTI.values()]
        self._contest: Contest | None = None
        self._recent_db = self._high_db = 0.0
        self._levels, self._last = space.levels, np.zeros(0, dtype=np.int64)
        self._repeats = self._nudges = 0

    @property
    def leader(self) -> str:
        return self._names[self._contest.leader] if self._contest else "bearing"

    def choose(self, t: int) -> Integers:
        if not self._contest:
            return self._bearing.choose()
        levels, last = self._fields[self._contest.leader].choose(), self._last
        self._last = levels
        return self._nudged(levels) if np.array_equal(levels, last) else levels

    def _nudged(self, levels: Integers) -> Integers:
        """A small step may change no coarse cell, and so teach nothing. Try each in turn, ever less often."""
        self._repeats += 1
        if self._repeats < (1 + self._nudges / len(levels)) ** 2:
            return levels
        nudged, cell = levels.copy(), self._nudges % len(levels)
        nudged[cell] = (nudged[cell] + 1) % self._levels
        self._repeats, self._nudges = 0, self._nudges + 1
        return nudged

    def learn(self, t: int, arm: Integers, reward_db: float) -> None:
        self._recent_db += 0.1 * (reward_db - self._recent_db)
        if self._contest is None:
            self._bearing.learn(arm, reward_db)
            if found := self._bearing.found():
                self._follow(t, *found)
            return
        self._contest.record([field.learn(t, arm, reward_db) for field in self._fields])
        self._high_db = max(self._high_db - 0.002, self._recent_db)
        if self._recent_db < self._high_db - _LOST_DB:
            self._contest = None
            self._bearing.restart()
        elif stronger := self._fields[self._contest.leader].stronger_path():
            self._follow(t, *stronger, True)

    def _follow(self, t: int, direction: Floats, level_db: float, clear: bool) -> None:
        for field in self._fields:
            field.restart(t, direction, level_db, clear)
        self._contest = Contest(len(self._fields))
        self._recent_db = self._high_db = min(self._recent_db, level_db - 6)
