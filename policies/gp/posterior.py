"""The exact GP posterior at one lengthscale and noise ratio, kept up to date one site at a time."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Protocol

import numpy as np

from hil.policies.compiled import compiled
from hil.policies.gp import factor
from hil.policies.gp.covariance import Covariance, FiniteKernel
from hil.policies.gp.factor import FROM_ONES, FROM_REWARDS, NOISE, VARIANCE
from hil.policies.gp.learner import Fit, Shape
from hil.policies.gp.readings import COUNT, Readings
from hil.policies.spaces import Arm, Floats, Integers

# Unanswered tries of an arm that cost it one amplitude, and the share of them that is left after each reading.
_PATIENCE = 64.0
_SILENCE_KEPT = 0.98
_TIE = 1e-3  # of the amplitude


def _aligned(rows: int, columns: int) -> Floats:
    """A table whose rows do not all fall on the same cache sets. Its memory is claimed only as it is used."""
    return np.zeros((rows, columns + (8 if columns % 64 == 0 else 0)))


class Posterior(ABC):
    """The factor over the sites. Level and amplitude only shift and scale it, so they may change at any time."""

    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        self.covariance = covariance
        self.readings = readings
        self.shape = Shape(covariance.first_rungs, 1.0)
        self.sites = 0
        self.upper = _aligned(readings.capacity, readings.capacity)
        self.order = np.zeros(readings.capacity, dtype=np.int64)  # the slot at each place in the factor
        self.held = np.zeros((2, readings.capacity))
        self._work = np.zeros(readings.capacity)
        self._changes = np.zeros((2, readings.capacity + 3))

    def reset(self, shape: Shape) -> None:
        """Go back to the prior, with a new shape."""
        self.shape, self.sites = shape, 0
        self.held.fill(0.0)

    def holds(self, slot: int) -> bool:
        return bool(self.held[NOISE, slot])

    def lacks(self, slot: int) -> bool:
        return not self.held[NOISE, slot] and bool(self.readings.sums[slot, COUNT])

    def revise(self, slots: list[int]) -> None:
        """Catch up with the readings in one or two slots."""
        for place, slot in enumerate(slots):
            correlations, lookup = self._correlations(slot)
            self.sites = factor.revise(
                self.upper,
                self.order,
                self.sites,
                self.held,
                self.readings.sums,
                slot,
                self.shape.noise_ratio,
                correlations,
                lookup,
                self._work,
                self._changes[place],
            )

    @abstractmethod
    def _correlations(self, slot: int) -> tuple[Floats, Integers]:
        """Correlations with a site, and where each slot's is among them."""


class Search(Protocol):
    def best(self, posterior: Posterior, fit: Fit, exploration: float) -> Arm:
        """The arm with the highest upper confidence bound that can be found."""

    def heard(self, key: Hashable) -> None:
        """Note that an arm's reward has come."""


class ArmPosterior(Posterior):
    """Also keeps the mean and variance of every arm of a finite space, at a cost of sites x arms a step."""

    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        super().__init__(covariance, readings)
        (kernel,) = covariance.parts
        assert isinstance(kernel, FiniteKernel)
        self._kernel = kernel
        self._rows = np.zeros((readings.capacity, kernel.size))
        self._arms = np.zeros(readings.capacity, dtype=np.int64)
        self._used = np.zeros(readings.capacity, dtype=np.int64)
        self._directions = np.zeros((2, kernel.size))
        self.moments = np.zeros((3, kernel.size))

    def reset(self, shape: Shape) -> None:
        super().reset(shape)
        self.moments.fill(0.0)
        self.moments[VARIANCE] = 1.0

    def revise(self, slots: list[int]) -> None:
        super().revise(slots)
        factor.spread(self._rows, self._changes, len(slots), self._used, self._directions, self.moments)

    def _correlations(self, slot: int) -> tuple[Floats, Integers]:
        row = self._rows[slot]
        if not self.held[NOISE, slot]:
            arm = self._arms[slot] = self.readings.points.item(slot)
            self._kernel.fill_row(self.shape.rungs[0], arm, row, self._directions[0])
        return row, self._arms

    def mean_and_sd(self, fit: Fit) -> tuple[Floats, Floats]:
        mean_db = self.moments[FROM_REWARDS] + fit.level_db * (1 - self.moments[FROM_ONES])
        return mean_db, fit.amplitude_db * np.sqrt(np.maximum(self.moments[VARIANCE], 0.0))


@compiled("floats2 float float float float floats float floats floats")
def _highest_bound(
    moments: Floats,
    level: float,
    amplitude: float,
    exploration: float,
    noise_ratio: float,
    silence: Floats,
    kept: float,
    jitter: Floats,
    scores: Floats,
) -> int:
    for k in range(len(scores)):
        tries = silence[k] * kept if silence[k] > 1e-6 else 0.0
        silence[k] = tries
        variance = max(moments[VARIANCE, k], 0.0)
        variance *= noise_ratio / (noise_ratio + math.floor(tries + 0.5) * variance)
        bonus = exploration * math.sqrt(variance) - tries * (1 / _PATIENCE) + jitter[k]
        scores[k] = moments[FROM_REWARDS, k] - level * moments[FROM_ONES, k] + amplitude * bonus
    best, highest = 0, scores[0]
    for k in range(len(scores)):
        if scores[k] > highest:
            best, highest = k, scores[k]
    silence[best] += 1.0
    return best


class ExhaustiveSearch:
    """Finds the highest upper confidence bound among all arms, breaking near ties at random.

    A try that awaits its reward already narrows that arm's bound, so late rewards do not waste probes, and an arm
    that never answers is not played for ever.
    """

    def __init__(self, arms: int, seed: int) -> None:
        self._random = random.Random(seed)
        self._jitter = _TIE * np.random.default_rng(seed).random(2 * arms)
        self._silence = np.zeros(arms)
        self._scores = np.zeros(arms)
        self._kept = 1.0

    def heard(self, key: Hashable) -> None:
        assert isinstance(key, int)
        self._silence[key] = 0.0
        self._kept *= _SILENCE_KEPT

    def best(self, posterior: Posterior, fit: Fit, exploration: float) -> int:
        assert isinstance(posterior, ArmPosterior)
        jitter = self._jitter[int(self._random.random() * len(self._scores)) :]
        kept, self._kept = self._kept, 1.0
        return _highest_bound(
            posterior.moments,
            fit.level_db,
            fit.amplitude_db,
            exploration,
            posterior.shape.noise_ratio,
            self._silence,
            kept,
            jitter,
            self._scores,
        )
