"""Ways to set a surface's cells from power readings alone, with no model of how configurations are related."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from hil.policies.base import Context, PolicyError, RewardOrigin
from hil.policies.settings import Count, SpreadDb
from hil.policies.spaces import Arm, DiscreteTorus, Integers, Space

Share = Annotated[float, Field(gt=0, le=1)]


class SurfacePolicy:
    def __init__(self, space: DiscreteTorus, seed: int) -> None:
        self.space = space
        self._rng = np.random.default_rng(seed)
        self._origin = RewardOrigin()
        self._cells = np.arange(space.elements)

    @staticmethod
    def serves(space: Space) -> bool:
        return isinstance(space, DiscreteTorus)

    def _random_levels(self) -> Integers:
        return self._rng.integers(self.space.levels, size=self.space.elements)


class CrossEntropy(SurfacePolicy):
    """Draws each cell's level from its own distribution, which moves towards the best of every `population` draws.

    A reconstruction of Chen et al. 2023. `mutations` cells in a draw are uniform on average, so that no level
    is lost for good.
    """

    def __init__(
        self,
        space: DiscreteTorus,
        seed: int = 0,
        population: Annotated[int, Field(ge=2, le=10_000)] = 15,
        elite: Share = 0.2,
        rate: Share = 0.35,
        mutations: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0,
    ) -> None:
        super().__init__(space, seed)
        self._population, self._elite, self._rate = population, max(1, round(elite * population)), rate
        self._uniform = min(mutations / space.elements, 0.1)
        self.chances = np.full((space.elements, space.levels), 1 / space.levels)
        self._thresholds = self.chances.cumsum(axis=1)[:, :-1].T.copy()
        self._generation: list[tuple[float, Integers]] = []

    def select(self, t: int, context: Context = None) -> Arm:
        return (self._thresholds < self._rng.random(self.space.elements)).sum(axis=0, dtype=np.int64)

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        levels = self.space.encode(arm)
        self._generation.append((self._origin.relative(reward_db), levels))
        if len(self._generation) < self._population:
            return
        self.chances *= 1 - self._rate
        for _, best in sorted(self._generation, key=lambda draw: -draw[0])[: self._elite]:
            self.chances[self._cells, best] += self._rate / self._elite
        mixed = (1 - self._uniform) * self.chances + self._uniform / self.space.levels
        self._thresholds, self._generation = mixed.cumsum(axis=1)[:, :-1].T.copy(), []


class Annealing(SurfacePolicy):
    """Changes `group` random cells, and accepts a loss of d dB with chance exp(-d / temperature).

    One cell of many moves the power by less than the noise, so the default group is one in 32. The
    configuration in hand is read again in every `recheck` TTIs, or one lucky reading would never be beaten.
    """

    def __init__(
        self,
        space: DiscreteTorus,
        seed: int = 0,
        group: Count | None = None,
        temperature_db: SpreadDb = 0.5,
        cooling: Share = 0.99,
        recheck: Annotated[int, Field(ge=2)] = 20,
    ) -> None:
        super().__init__(space, seed)
        self._group = group or math.ceil(space.elements / 32)
        if self._group > space.elements:
            raise PolicyError(f"group cannot be more than the {space.elements} cells", "group")
        self._temperature_db, self._cooling, self._recheck = temperature_db, cooling, recheck
        self._levels, self._level_db = self._random_levels(), -math.inf
        self._selects = 0

    def select(self, t: int, context: Context = None) -> Arm:
        levels = self._levels.copy()
        if self._selects % self._recheck:
            cells = self._rng.choice(self._cells, self._group, replace=False)
            levels[cells] += self._rng.integers(1, self.space.levels, size=self._group)
        self._selects += 1
        return levels % self.space.levels

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        levels = self.space.encode(arm)
        reward_db = self._origin.relative(reward_db)
        tolerated_db = self._temperature_db * self._rng.exponential()
        if self._level_db - reward_db <= tolerated_db or np.array_equal(levels, self._levels):
            self._levels, self._level_db = levels, reward_db
        self._temperature_db = max(self._temperature_db * self._cooling, min(self._temperature_db, 0.01))
