"""`auto` on a surface: a search for the strongest path, then selection among filters that fade at three rates."""

import numpy as np

from hil.policies.auto.aperture import Aperture, WaveGrid
from hil.policies.auto.direction_search import DirectionSearch
from hil.policies.auto.field_filter import FieldFilter
from hil.policies.auto.selection import ModelSelector
from hil.policies.base import Context
from hil.policies.spaces import DiscreteTorus, Floats, Integers

_FADING_PER_TTI = {"still field": 1e-6, "slow field": 0.0013, "fast field": 0.012}
_MAX_WAVES = 256  # a filter's step costs its square
_LOST_DB = 9.0  # a fall in the smoothed reward that starts the search again
_SMOOTHING, _HIGH_DECAY_DB = 0.1, 0.002  # per reading: of that reward, and of the high that it falls from


class SurfaceModels:
    """Every filter learns from each reading, and the leader chooses. Rewards are in dB from the first one."""

    def __init__(self, space: DiscreteTorus, seed: int) -> None:
        rng, aperture = np.random.default_rng(seed), Aperture(space)
        waves = WaveGrid(aperture, 1, _MAX_WAVES)
        self._search = DirectionSearch(aperture, rng)
        self._names = list(_FADING_PER_TTI)
        self._filters = [FieldFilter(aperture, waves, rng, fading) for fading in _FADING_PER_TTI.values()]
        self._selector: ModelSelector | None = None
        self._recent_db = self._high_db = 0.0
        self._levels, self._last = space.levels, np.zeros(0, dtype=np.int64)
        self._repeats = self._perturbations = 0

    @property
    def leader(self) -> str:
        """The name of the model that chooses; the direction search is called "bearing" in the notes."""
        return self._names[self._selector.leader] if self._selector else "bearing"

    def select(self, t: int, context: Context = None) -> Integers:
        if not self._selector:
            return self._search.choose()
        levels, last = self._filters[self._selector.leader].choose(), self._last
        self._last = levels
        return self._perturbed(levels) if np.array_equal(levels, last) else levels

    def _perturbed(self, levels: Integers) -> Integers:
        """A repeated pattern gives no new information. So change one cell after another, ever less often."""
        self._repeats += 1
        if self._repeats < (1 + self._perturbations / len(levels)) ** 2:
            return levels
        perturbed, cell = levels.copy(), self._perturbations % len(levels)
        perturbed[cell] = (perturbed[cell] + 1) % self._levels
        self._repeats, self._perturbations = 0, self._perturbations + 1
        return perturbed

    def update(self, t: int, arm: Integers, reward_db: float, context: Context = None) -> None:
        self._recent_db += _SMOOTHING * (reward_db - self._recent_db)
        if self._selector is None:
            self._search.learn(arm, reward_db)
            if found := self._search.result():
                self._start_tracking(t, *found)
            return
        self._selector.record([field.learn(t, arm, reward_db) for field in self._filters])
        self._high_db = max(self._high_db - _HIGH_DECAY_DB, self._recent_db)
        if self._recent_db < self._high_db - _LOST_DB:
            self._selector = None
            self._search.restart()
        elif stronger := self._filters[self._selector.leader].stronger_path():
            self._start_tracking(t, *stronger, True)

    def _start_tracking(self, t: int, direction: Floats, level_db: float, clear: bool) -> None:
        for field in self._filters:
            field.restart(t, direction, level_db, clear)
        self._selector = ModelSelector(len(self._filters))
        self._recent_db = self._high_db = min(self._recent_db, level_db - 6)
