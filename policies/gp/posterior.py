"""The exact GP posterior at one lengthscale and noise ratio, kept up to date one site at a time."""

import math
from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hil.policies.gp.cholesky import NOISE
from hil.policies.gp.covariance import Covariance
from hil.policies.gp.hyperparameters import KernelParams
from hil.policies.gp.readings import COUNT, PooledReadings
from hil.policies.spaces import Integers

ExplorationSds: TypeAlias = tuple[float, float]  # standard deviations in the bound: finite parts, lattices


def padded_table(rows: int, columns: int, dtype: type = np.float64) -> NDArray[Any]:
    """Zeros whose rows start on cache lines, and on different cache sets. Memory is claimed only as it is used."""
    per_line = 64 // np.dtype(dtype).itemsize
    width = (math.ceil(columns / per_line) | 1) * per_line
    flat: NDArray[Any] = np.zeros(rows * width + per_line, dtype)
    start = -flat.ctypes.data % 64 // flat.itemsize
    return flat[start : start + rows * width].reshape(rows, width)


class GpPosterior(ABC):
    """`mean = level + k' A^-1 (y - level)` and `variance = amplitude^2 (1 - k' A^-1 k)`. `upper` factors A.

    A is the sites' correlations plus noise, y their mean readings in dB, and k their correlations with an arm.
    Level and amplitude only shift and scale the result, so they may change at any time.
    """

    def __init__(self, covariance: Covariance, readings: PooledReadings) -> None:
        self.covariance = covariance
        self.readings = readings
        self.params = KernelParams(covariance.first_ids, 1.0)
        self.sites = 0
        self.upper = padded_table(readings.capacity, readings.capacity)
        self.order = np.zeros(readings.capacity, dtype=np.int64)  # the slot at each place in the factor
        self.site_data = np.zeros((2, readings.capacity))

    def reset(self, params: KernelParams) -> None:
        """Go back to the prior, with new kernel parameters."""
        self.params, self.sites = params, 0
        self.site_data.fill(0.0)

    def outdated(self, changed: list[int]) -> list[int]:
        """Those of the changed slots that are in the factor, or should be."""
        return [slot for slot in changed if self.site_data.item(NOISE, slot) > 0 or self.lacks(slot)]

    def lacks(self, slot: int) -> bool:
        """Whether the slot has readings that are not in the factor yet."""
        return self.site_data.item(NOISE, slot) == 0 and self.readings.sums.item(slot, COUNT) > 0

    @abstractmethod
    def update_sites(self, slots: list[int]) -> None:
        """Catch up with the readings in one or two slots."""

    @abstractmethod
    def at(self, point: Integers, level_db: float) -> tuple[float, float]:
        """A point's mean above the level, and its share of the prior variance."""
