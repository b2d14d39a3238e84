"""Codebook bandits: every arm is learned by itself, with no use of geometry."""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict

import numpy as np

from hil.policies.base import Context, RewardOrigin
from hil.policies.settings import Exploration, SpreadDb
from hil.policies.spaces import MAX_ARMS, Arm, Floats, Space

MIN_NOISE_DB = 0.05


class CodebookBandit(ABC):
    """Tries each arm once in a random order, then plays the highest score.

    The textbook rules assume rewards in [0, 1]. Here their scale is `noise_db`, by default the pooled spread of
    repeated readings, which starts from the spread between arms.
    """

    def __init__(
        self, space: Space, seed: int = 0, exploration: Exploration = 1.0, noise_db: SpreadDb | None = None
    ) -> None:
        self.space = space
        self._exploration = exploration
        self._fixed_noise_db = noise_db
        self._rng = np.random.default_rng(seed)
        self._origin = RewardOrigin()
        self._untried = OrderedDict.fromkeys(self._rng.permutation(space.size).tolist())  # last first
        self._counts = [0.0] * space.size
        self._means_db = np.zeros(space.size)
        self._errors = np.ones(space.size)  # 1 / sqrt(count)
        self._silent: set[int] = set()  # tried, but no reward has come
        self._readings = self._repeats = 0
        self._first_mean_db = self._first_squares = self._repeat_squares = 0.0

    @staticmethod
    def serves(space: Space) -> bool:
        return space.size <= MAX_ARMS

    @abstractmethod
    def _deviations(self) -> Floats | float:
        """How many standard errors to add to each arm's mean."""

    def _standard_errors(self) -> Floats:
        return self._errors

    def _noise_db(self) -> float:
        if self._fixed_noise_db is not None:
            return self._fixed_noise_db
        between_arms = self._first_squares / max(self._readings - self._repeats - 1, 1)
        return max(math.sqrt((between_arms + self._repeat_squares) / (1 + self._repeats)), MIN_NOISE_DB)

    def select(self, t: int, context: Context = None) -> Arm:
        while self._untried:
            index = self._untried.popitem()[0]
            if not self._counts[index]:
                self._silent.add(index)
                return self.space.arm_at(index)
        if self._silent and self._rng.random() * (self._readings + 1) < len(self._silent):
            # Retried ever more seldom: the reward may have been lost, or the arm may never give one.
            return self.space.arm_at(int(self._rng.choice(sorted(self._silent))))
        scores = self._means_db + self._standard_errors() * (
            self._exploration * self._noise_db() * self._deviations()
        )
        if self._silent:
            scores[list(self._silent)] = -np.inf
        return self.space.arm_at(int(scores.argmax()))

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        self.learn(t, self.space.index(arm), self._origin.relative(reward_db))

    def learn(self, t: int, index: int, reward_db: float) -> None:
        """`update`, for an arm and a reward that have been checked."""
        self._silent.discard(index)
        self._readings += 1
        count = self._counts[index] = self._counts[index] + 1
        surprise_db = reward_db - float(self._means_db[index])
        self._means_db[index] += surprise_db / count
        self._errors[index] = count**-0.5
        if count > 1:
            self._repeats += 1
            self._repeat_squares += surprise_db**2 * (count - 1) / count
        else:
            step_db = reward_db - self._first_mean_db
            self._first_mean_db += step_db / (self._readings - self._repeats)
            self._first_squares += step_db * (reward_db - self._first_mean_db)


class Ucb1(CodebookBandit):
    """UCB1 (Auer et al. 2002) for Gaussian noise: the highest `mean + noise * sqrt(2 ln t / n)`."""

    def _deviations(self) -> float:
        return math.sqrt(2 * math.log(self._readings + 1))


class Thompson(CodebookBandit):
    """Gaussian Thompson sampling: the highest draw from `N(mean, noise^2 / n)`."""

    def _deviations(self) -> Floats:
        return self._rng.standard_normal(self.space.size)
