"""Finds the direction of a surface's strongest path, in a number of probes that grows as log(cells)."""

import numpy as np

from hil.policies.auto.aperture import Aperture, WaveGrid
from hil.policies.auto.selection import T_DOF
from hil.policies.spaces import Floats, Integers

_MAX_DIRECTIONS = 65_536  # bounds a step's cost
# Hypotheses for the direct power, over the strongest path's under a random pattern, and their priors.
_DIRECT_POWERS, _DIRECT_PRIORS = np.array([[0.7], [3.0], [15.0]]), [0.5, 0.35, 0.15]
_SD_ACROSS, _SD_UP = 0.6, 0.3  # of the prior, in sines: users are mostly in front, and about level
_MIN_READINGS, _MAX_MISS_PROBABILITY = 10, 0.035  # to end the search early


class DirectionSearch:
    """A grid posterior over the direction and the direct path's power, with a Kalman filter on each pair's level.

    A probe reads `level + 10 log10(its gain in that direction + the other paths' power)`, with empirical fading.
    """

    def __init__(self, aperture: Aperture, rng: np.random.Generator) -> None:
        self._aperture, self._rng = aperture, rng
        self._waves = WaveGrid(aperture, 2, _MAX_DIRECTIONS)
        across, up = self._waves.directions.T
        prior = np.exp(-0.5 * ((across / _SD_ACROSS) ** 2 + (up / _SD_UP) ** 2)) + 0.03
        self._prior = prior / prior.sum()
        self._max_readings = 15 + 1.5 * len(prior) ** 0.5
        self.restart()

    def restart(self) -> None:
        """Go back to the prior."""
        self._readings = 0
        self._posterior = np.outer(_DIRECT_PRIORS, self._prior)
        self._level_db = np.zeros_like(self._posterior)
        self._level_variance = np.full_like(self._posterior, 1e6)

    def choose(self) -> Integers:
        """A pattern that spreads its power over the directions that are still likely."""
        phases = np.exp(2j * np.pi * self._rng.random(len(self._prior)))
        cells = self._waves.at_cells(self._posterior.sum(axis=0) ** 0.7 * phases)
        return self._aperture.aligned(cells, 1e-9 * phases[0])

    def learn(self, levels: Integers, reward_db: float) -> None:
        """Bayes' rule, for the reading of a pattern (M,)."""
        gains = np.abs(self._waves.responses(self._aperture.states[levels])) ** 2 / len(levels)
        # The other paths lie where the prior says, or go past the surface. Together they make a Rician fade.
        rest = 0.4 * (gains @ self._prior) + _DIRECT_POWERS
        share = rest / (gains + rest)
        steady = (_DIRECT_POWERS / (gains + rest)) ** 2
        fading = 32 * (share - 0.8 * steady) + 1.5
        error_db = reward_db - self._level_db - 10 * np.log10(gains + rest) + fading / 14
        variance = self._level_variance + fading
        self._posterior /= np.square(np.square(1 + error_db**2 / (T_DOF * variance))) * np.sqrt(variance)
        self._posterior = self._posterior / self._posterior.sum() + 1e-9 * self._prior
        self._level_db += self._level_variance / variance * error_db
        self._level_variance *= fading / variance
        self._readings += 1

    def result(self) -> tuple[Floats, float, bool] | None:
        """Once the search is over: the direction in sines, a beam's reward there in dB, and if it stood out."""
        directions, marginal = self._waves.directions, self._posterior.sum(axis=0)
        best = marginal.argmax()
        near, mirrored = (
            (np.abs(directions - side * directions[best]) * self._aperture.widths).max(axis=1) < 0.75
            for side in (1, -1)
        )
        # Two states cannot tell a wave from its mirror image, and need not.
        miss = 1 - marginal[near | (mirrored & (len(self._aperture.states) == 2))].sum()
        clear = bool(miss < _MAX_MISS_PROBABILITY)
        if self._readings < _MIN_READINGS or not (clear or self._readings > self._max_readings):
            return None
        cells = self._aperture.positions.shape[1]
        level_db = self._posterior[:, best] @ self._level_db[:, best] / marginal[best] + 10 * np.log10(cells)
        return marginal[near] @ directions[near] / marginal[near].sum(), float(level_db), clear
