"""The exact GP posterior at one lengthscale and noise ratio, kept up to date one site at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hil.policies.gp.covariance import Covariance
from hil.policies.gp.factor import NOISE
from hil.policies.gp.learner import Fit, Shape
from hil.policies.gp.readings import COUNT, Readings
from hil.policies.spaces import Arm, Integers

Deviations: TypeAlias = tuple[float, float]  # added to the mean on finite spaces, and on lattices


def padded_table(rows: int, columns: int, dtype: type = np.float64) -> NDArray[Any]:
    """Zeros whose rows start on cache lines, and on different cache sets. Memory is claimed only as it is used."""
    per_line = 64 // np.dtype(dtype).itemsize
    width = (math.ceil(columns / per_line) | 1) * per_line
    flat: NDArray[Any] = np.zeros(rows * width + per_line, dtype)
    start = -flat.ctypes.data % 64 // flat.itemsize
    return flat[start : start + rows * width].reshape(rows, width)


class Posterior(ABC):
    """The factor over the sites. Level and amplitude only shift and scale it, so they may change at any time."""

    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        self.covariance = covariance
        self.readings = readings
        self.shape = Shape(covariance.first_rungs, 1.0)
        self.sites = 0
        self.upper = padded_table(readings.capacity, readings.capacity)
        self.order = np.zeros(readings.capacity, dtype=np.int64)  # the slot at each place in the factor
        self.held = np.zeros((2, readings.capacity))

    def reset(self, shape: Shape) -> None:
        """Go back to the prior, with a new shape."""
        self.shape, self.sites = shape, 0
        self.held.fill(0.0)

    def holds(self, slot: int) -> bool:
        return self.held.item(NOISE, slot) > 0

    def lacks(self, slot: int) -> bool:
        return self.held.item(NOISE, slot) == 0 and self.readings.sums.item(slot, COUNT) > 0

    @abstractmethod
    def revise(self, slots: list[int]) -> None:
        """Catch up with the readings in one or two slots."""

    @abstractmethod
    def at(self, point: Integers, level_db: float) -> tuple[float, float]:
        """A point's mean above the level, and its share of the prior variance."""


class Search(Protocol):
    def best(self, posterior: Posterior, fit: Fit, exploration: Deviations) -> Arm:
        """The arm with the highest upper confidence bound that can be found."""

    def heard(self, key: Hashable) -> None:
        """Note that an arm's reward has come."""
