"""Weighted GP-UCB (Deng et al. 2022): a reading with n newer ones has its noise variance divided by discount^n."""

import math
from abc import abstractmethod
from typing import Literal, Unpack

import numpy as np
from scipy.linalg import blas, lapack

from hil.policies.base import PolicyError
from hil.policies.compiled import compiled
from hil.policies.gp.climb import PointPosterior
from hil.policies.gp.covariance import Covariance
from hil.policies.gp.elastic import ElasticReadings
from hil.policies.gp.factor import FROM_ONES, FROM_REWARDS, MEAN, NOISE, VARIANCE
from hil.policies.gp.learner import Known
from hil.policies.gp.listed import ArmPosterior
from hil.policies.gp.model import GaussianProcess
from hil.policies.gp.posterior import Posterior
from hil.policies.gp.readings import COUNT, Readings
from hil.policies.gp.ucb import MAX_WINDOW, GpSettings, GpUcb, Schedule
from hil.policies.settings import Discount
from hil.policies.spaces import Arm, FiniteSpace, Floats, Integers, Space

LEAST_WEIGHT = 1e-4
FINITE_DISCOUNT, SEARCHED_DISCOUNT = 0.85, 0.94


@compiled("floats2 ints floats floats2")
def _gather(by_slot: Floats, order: Integers, noises: Floats, gram: Floats) -> None:
    """The upper triangle of the sites' covariance."""
    for i in range(len(order)):
        row = by_slot[order[i]]
        gram[i, i] = 1 + noises[i]
        for j in range(i + 1, len(order)):
            gram[i, j] = row[np.uint64(order[j])]


class _Reweighted(Posterior):
    """Every weight changes in every step, so `revise` keeps only correlations, and `factorise` does the rest."""

    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        super().__init__(covariance, readings)
        self._gram = np.zeros((readings.capacity, readings.capacity))

    @abstractmethod
    def _site_correlations(self, slot: int) -> Floats:
        """Of a new site with the one in each slot."""

    def revise(self, slots: list[int]) -> None:
        for slot in slots:
            if self.lacks(slot):
                self._gram[slot] = self._gram[:, slot] = self._site_correlations(slot)
            self.held[NOISE, slot] = self.readings.sums[slot, COUNT]
        self.sites = int(np.count_nonzero(self.held[NOISE]))

    def factorise(self, weights: Floats, totals_db: Floats) -> None:
        """Take each slot's total weight and weighted sum of rewards."""
        order = self.order[: self.sites] = np.flatnonzero(weights)
        self.held[NOISE, order] = noises = np.maximum(self.shape.noise_ratio / weights[order], 1e-8)
        self.held[MEAN, order] = totals_db[order] / weights[order]
        gram = np.zeros((self.sites, self.sites))
        _gather(self._gram, order, noises, gram)
        lower, failed = lapack.dpotrf(gram.T, lower=1, clean=0, overwrite_a=1)
        assert not failed
        self.upper[: self.sites, : self.sites] = lower.T


class _ReweightedPoints(_Reweighted, PointPosterior):
    _site_correlations = PointPosterior._site_correlations


class _ReweightedArms(_Reweighted, ArmPosterior):
    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        super().__init__(covariance, readings)
        self._cross = np.zeros((readings.capacity, self._kernel.size))

    def _site_correlations(self, slot: int) -> Floats:
        arms: Integers = self.readings.points[:, 0]
        self._kernel.fill_row(self.shape.rungs[0], int(arms[slot]), self._cross[slot])
        correlations: Floats = self._cross[slot, arms]
        return correlations

    def factorise(self, weights: Floats, totals_db: Floats) -> None:
        super().factorise(weights, totals_db)
        order = self.order[: self.sites]
        inverse, _ = lapack.dtrtri(self.upper[: self.sites, : self.sites])
        whitened = blas.dtrmm(1.0, inverse, self._cross[order].T, side=1, overwrite_b=1)
        self.moments[VARIANCE] = 1 - np.einsum("ks,ks->k", whitened, whitened)
        self.moments[FROM_REWARDS] = whitened @ (self.held[MEAN, order] @ inverse)
        self.moments[FROM_ONES] = whitened @ inverse.sum(axis=0)


class WeightedGp(GaussianProcess):
    """Exact for the weights. Its settings are learned from the same readings, unweighted."""

    _readings_type = ElasticReadings
    readings: ElasticReadings
    _posterior: _Reweighted

    def __init__(
        self,
        space: Space,
        seed: int,
        covariance: Covariance,
        window: int | None,
        known: Known,
        discount: float,
    ) -> None:
        super().__init__(space, seed, covariance, window, known)
        self._weights = discount ** np.arange(self.readings.window)[::-1]

    def _new_posterior(self) -> Posterior:
        return (_ReweightedArms if self._listed else _ReweightedPoints)(self._covariance, self.readings)

    def observe(self, t: int, arm: Arm, reward_db: float) -> None:
        super().observe(t, arm, reward_db)
        readings = self.readings
        slots = np.array([readings.slots[reading.key] for reading in readings.history])
        weights = self._weights[-len(slots) :]
        weighted_db = weights * [reading.reward_db for reading in readings.history]
        by_slot = np.array([np.bincount(slots, weights), np.bincount(slots, weighted_db)], dtype=np.float64)
        self._posterior.factorise(by_slot[0], by_slot[1])


class WeightedGpUcb(GpUcb):
    """GP-UCB that multiplies each reading's weight by `discount` for every newer one, and drops it below 1e-4."""

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        discount: Discount | Literal["auto"] = "auto",
        **shared: Unpack[GpSettings],
    ) -> None:
        usual = FINITE_DISCOUNT if isinstance(space, FiniteSpace) else SEARCHED_DISCOUNT
        self.discount = usual if discount == "auto" else discount
        window = min(math.ceil(math.log(LEAST_WEIGHT) / math.log(self.discount)), MAX_WINDOW)
        try:
            super().__init__(space, seed, window, **shared)
        except PolicyError as error:
            if error.setting != "window":
                raise
            raise PolicyError(
                f"this discount keeps a window of {window:,} readings, but {error}", "discount"
            ) from None
        self._schedule = Schedule(space, window // 2)  # the older half is all but forgotten

    def _model(self, seed: int, covariance: Covariance, known: Known) -> WeightedGp:
        return WeightedGp(self.space, seed, covariance, self.window, known, self.discount)
