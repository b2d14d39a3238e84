"""A policy of your own. It sees the space and the rewards, and nothing else."""

import math
from typing import Any

import numpy as np

from hil.policies import Space, make_policy


class EpsilonGreedy:
    """Mostly plays the arm that last read best, and now and then a random one."""

    def __init__(self, space: Space, seed: int = 0, explore: float = 0.1) -> None:
        # Draw from the seed alone: runs then repeat, and can be resumed.
        self.random = np.random.default_rng(seed)
        self.explorer = make_policy("random", space, seed=seed + 1)
        self.explore = explore
        self.best_arm: Any = None
        self.best_db = -math.inf

    def select(self, t: int, context: Any = None) -> Any:
        if self.best_arm is None or self.random.random() < self.explore:
            return self.explorer.select(t)
        return self.best_arm

    def update(self, t: int, arm: Any, reward_db: float, context: Any = None) -> None:
        if reward_db > self.best_db or repr(arm) == repr(self.best_arm):
            self.best_arm, self.best_db = arm, reward_db
