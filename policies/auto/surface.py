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

    @property
    def leader(self) -> str:
        return self._names[self._contest.leader] if self._contest else "bearing"

    def choose(self, t: int) -> Integers:
        return self._fields[self._contest.leader].choose() if self._contest else self._bearing.choose()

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
