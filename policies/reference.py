"""Policies that learn nothing: the floor that the others are measured against."""

import numpy as np

from hil.policies.base import Context, PolicyError, checked_reward
from hil.policies.spaces import Arm, Space


class _Unteachable:
    space: Space

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        self.space.encode(arm)
        checked_reward(reward_db)


class Random(_Unteachable):
    """A uniformly random arm in each TTI."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self.space = space
        self._rng = np.random.default_rng(seed)

    def select(self, t: int, context: Context = None) -> Arm:
        return self.space.decode(self._rng.integers(self.space.radices))


class Fixed(_Unteachable):
    """Always `arm`; by default arm 0, or level 0 on every element."""

    def __init__(self, space: Space, seed: int = 0, arm: Arm = None) -> None:
        self.space = space
        if isinstance(arm, str) and arm.strip().isdecimal():
            arm = int(arm)
        try:
            self._point = np.zeros_like(space.radices) if arm is None else space.encode(arm)
        except ValueError as error:
            raise PolicyError(str(error), "arm") from None

    def select(self, t: int, context: Context = None) -> Arm:
        return self.space.decode(self._point)
