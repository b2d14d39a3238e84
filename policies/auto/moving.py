"""A lobe that moves: a particle filter that also learns its speed, its width and how its level varies."""

import math

import numpy as np

from hil.policies.auto import particles as row
from hil.policies.auto.scout import Scout
from hil.policies.auto.unanswered import Unanswered
from hil.policies.spaces import Floats

_PARTICLES = 300
_CONSULTED = 36
_POOL = 2**14  # random numbers are drawn once, and then read from a random place
_LONGEST_GAP_TTIS = 50
# After the width, each habit's lowest, usual and highest value, and its mutation.
_HABITS = (
    (0.01, 0.022, 0.15, 0.18),
    (0.03, 0.22, 1.0, 0.18),
    (0.2, 0.6, 4.0, 0.13),
    (0.3, 3.5, 6.0, 0.13),
    (0.005, 0.02, 0.2, 0.18),
)
_HABIT_PACES = 0.006 * np.array([1, 1, 0.3, 1, 0.3, 0.3])


class MovingLobe:
    name = "moving lobe"

    def __init__(self, coordinates: Floats, widths: tuple[float, float], rng: np.random.Generator) -> None:
        self._rng = rng
        self._points = points = coordinates.reshape(len(coordinates), -1).copy()
        self._half_lengths = (points**2).sum(axis=1) / 2
        self._radii = np.linalg.norm(coordinates[0], axis=1)
        self._box = np.array([points.min(axis=0), points.max(axis=0)])
        narrowest, widest = widths
        self._habits = np.array([(narrowest, math.sqrt(narrowest * widest), widest, 0.09), *_HABITS]).T.copy()
        self._position = slice(row.POSITION, row.POSITION + points.shape[1])
        self._normals = rng.standard_normal(2 * _PARTICLES * points.shape[1] + _POOL)
        self._lots = rng.random(_PARTICLES + _POOL)

        self._particles = particles = np.zeros((_PARTICLES, row.POSITION + 2 * points.shape[1]))
        particles[:, row.CHANCE] = 1 / _PARTICLES
        particles[:, row.PEAK], particles[:, row.FLOOR] = rng.uniform(1, 22, _PARTICLES), -3
        particles[:, row.PEAK_VARIANCE : row.COVARIANCE + 1] = 120, 110, 100
        lowest, highest = np.log(self._habits[[row.LOWEST, row.HIGHEST]])
        particles[:, row.WIDTH : row.POSITION] = np.exp(
            rng.uniform(lowest, highest, (_PARTICLES, len(lowest)))
        )
        particles[:, self._position] = rng.choice(points, _PARTICLES)
        self._mean = particles.mean(axis=0)
        self._recent = points.mean(axis=0)  # the middle of the last few arms
        self._scout = Scout(points, rng)
        self._t = 0

    def _drawn(self, count: int) -> Floats:
        edges = self._particles[:, row.CHANCE].cumsum()
        marks = (np.arange(count) + self._rng.random()) * (edges[-1] / count)
        return np.asarray(self._particles.take(edges.searchsorted(marks), axis=0, mode="clip"))

    def _elapsed(self, t: int) -> float:
        return float(min(max(t - self._t, 0), _LONGEST_GAP_TTIS))

    def choose(self, t: int, unanswered: Unanswered) -> int:
        """An arm near the expected peak, by choice on the other side from the last, so that the slope shows."""
        width, usual_width = self._mean[row.WIDTH], self._habits[row.USUAL, 0]
        if (look := self._scout.choose(t, self._mean[self._position], usual_width)) is not None:
            return look
        sample = self._drawn(_CONSULTED)
        sample[:, self._position] += self._elapsed(t) * sample[:, self._position.stop :]
        peaks = sample[::3, self._position]
        peaks = peaks + 0.21 * width * self._rng.standard_normal(peaks.shape)
        arms = (peaks @ self._points.T - self._half_lengths).argmax(axis=1)
        arms[0] = self._rng.integers(len(self._points))  # a way out, should the others never answer
        shortfalls_db = np.empty((_CONSULTED, len(arms)))
        row.shortfalls(sample, self._points, arms, shortfalls_db)
        means_db = shortfalls_db.sum(axis=0) / _CONSULTED
        sds_db = np.sqrt(((shortfalls_db - means_db) ** 2).sum(axis=0) / _CONSULTED)
        novelty = np.minimum(np.sqrt(((self._points[arms] - self._recent) ** 2).sum(axis=1)) / width, 0.65)
        bonuses_db = sds_db * (0.07 + novelty) + 0.3 * novelty
        return int(arms[(bonuses_db - means_db - unanswered.handicaps_db(arms)).argmax()])

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        first, second, third = (self._rng.random(3) * _POOL).astype(int)
        # The aim is the strongest lobe, so a reading above the tracked level is believed readily.
        lure = 120.0 if reward_db > self._scout.level_db else 0.2
        particles, points = self._particles, self._points
        row.mutate(particles, points, self._habits, self._normals[first:], self._lots[second:], arm, lure)
        row.move(particles, self._box, self._radii, self._normals[third:], self._elapsed(t))
        density = row.weigh(particles, points[arm], reward_db)
        self._t = max(t, self._t)

        chances = particles[:, row.CHANCE]
        self._mean = chances @ particles
        self._habits[row.USUAL] += _HABIT_PACES * (
            self._mean[row.WIDTH : row.POSITION] - self._habits[row.USUAL]
        )
        if not self._scout.was_sent(t):
            self._recent = (self._recent + points[arm]) / 2
        self._scout.learn(t, arm, reward_db, self._mean[self._position], self._habits[row.USUAL, 0])
        if chances @ chances * _PARTICLES > 2:
            self._particles = self._drawn(_PARTICLES)
            self._particles[:, row.CHANCE] = 1 / _PARTICLES
        return math.log(density)
