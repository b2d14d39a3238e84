"""Finds the direction of a surface's strongest path, in a number of probes that grows as log(cells)."""

import numpy as np

from hil.policies.auto.aperture import Aperture, Waves
from hil.policies.auto.contest import FREEDOM
from hil.policies.spaces import Floats, Integers

_MOST_DIRECTIONS = 65_536
_DIRECT_POWERS = np.array([[0.7], [3.0], [15.0]])  # as multiples of what the strongest path gives by chance


class Bearing:
    """A posterior over the direction and the direct path's strength, each pair with its own level."""

    def __init__(self, aperture: Aperture, rng: np.random.Generator) -> None:
        self._aperture, self._rng = aperture, rng
        self._waves = Waves(aperture, 2, _MOST_DIRECTIONS)
        across, up = self._waves.directions.T
        # Users are mostly in front of a surface and about level with it.
        prior = np.exp(-0.5 * ((across / 0.6) ** 2 + (up / 0.3) ** 2)) + 0.03
        self._prior = prior / prior.sum()
        self._longest = 15 + 1.5 * len(prior) ** 0.5
        self.restart()

    def restart(self) -> None:
        self._readings = 0
        self._chances = np.outer([0.5, 0.35, 0.15], self._prior)
        self._level_db = np.zeros_like(self._chances)
        self._level_variance = np.full_like(self._chances, 1e6)

    def choose(self) -> Integers:
        """A pattern that spreads its power over the directions that are still likely."""
        phases = np.exp(2j * np.pi * self._rng.random(len(self._prior)))
        cells = self._waves.at_cells(self._chances.sum(axis=0) ** 0.7 * phases)
        return self._aperture.aligned(cells, 1e-9 * phases[0])

    def learn(self, levels: Integers, reward_db: float) -> None:
        gains = np.abs(self._waves.responses(self._aperture.states[levels])) ** 2 / len(levels)
        # The other paths lie where the prior says, or go past the surface. Together they make a Rician fade.
        rest = 0.4 * (gains @ self._prior) + _DIRECT_POWERS
        share = rest / (gains + rest)
        steady = (_DIRECT_POWERS / (gains + rest)) ** 2
        scatter = 32 * (share - 0.8 * steady) + 1.5
        error_db = reward_db - self._level_db - 10 * np.log10(gains + rest) + scatter / 14
        variance = self._level_variance + scatter
        self._chances /= np.square(np.square(1 + error_db**2 / (FREEDOM * variance))) * np.sqrt(variance)
        self._chances = self._chances / self._chances.sum() + 1e-9 * self._prior
        self._level_db += self._level_variance / variance * error_db
        self._level_variance *= scatter / variance
        self._readings += 1

    def found(self) -> tuple[Floats, float, bool] | None:
        """Once the search is over: the direction, the reward of a beam towards it, and whether it stood out."""
        directions, chances = self._waves.directions, self._chances.sum(axis=0)
        best = chances.argmax()
        near, mirrored = (
            (np.abs(directions - side * directions[best]) * self._aperture.widths).max(axis=1) < 0.75
            for side in (1, -1)
        )
        # Two states cannot tell a wave from its mirror image, and need not.
        doubt = 1 - chances[near | (mirrored & (len(self._aperture.states) == 2))].sum()
        clear = bool(doubt < 0.035)
        if self._readings < 10 or not (clear or self._readings > self._longest):
            return None
        cells = self._aperture.places.shape[1]
        level_db = self._chances[:, best] @ self._level_db[:, best] / chances[best] + 10 * np.log10(cells)
        return chances[near] @ directions[near] / chances[near].sum(), float(level_db), clear
