"""`auto`'s model of a moving lobe: a particle filter on its position and velocity, and on its hyperparameters.

At a squared distance of s widths from the peak, the lobe's gain is `g = (1 + s/8)^-8 + side_lobes / (1 + s/4)`,
and an arm reads `10 log10(floor + g peak)`. A particle is a row of numbers, with a Kalman filter on both levels.
"""

import math

import numpy as np

from hil.policies.auto.arm_model import PendingArms
from hil.policies.auto.selection import T_DOF, T_PEAK_DENSITY
from hil.policies.auto.side_lobe_probe import SideLobeProbe
from hil.policies.compiled import compiled, compiled_helper
from hil.policies.spaces import Floats, Integers

# A particle's columns: its weight, the levels in dB with their covariance, and the hyperparameters below.
WEIGHT, PEAK, FLOOR, PEAK_VARIANCE, FLOOR_VARIANCE, COVARIANCE = range(6)
WIDTH, POSITION_WALK, PEAK_WALK, NOISE, FLOOR_NOISE, SIDE_LOBES = range(6, 12)
POSITION = 12  # the first axis of the position; the velocity follows its last
LOWEST, USUAL, HIGHEST, MUTATION = range(4)  # the columns of _PRIORS; MUTATION is a relative step
_PRIORS = (  # those of WIDTH come from the space
    (0.01, 0.022, 0.15, 0.18),  # POSITION_WALK: the peak's random walk, in widths a TTI
    (0.03, 0.22, 1.0, 0.18),  # PEAK_WALK: the random walk of its level, in dB a TTI
    (0.2, 0.6, 4.0, 0.13),  # NOISE: a reading's standard deviation, in dB
    (0.3, 3.5, 6.0, 0.13),  # FLOOR_NOISE: what the floor adds to that, in dB
    (0.005, 0.02, 0.2, 0.18),  # SIDE_LOBES: their linear gain
)
_USUAL_RATES = 0.006 * np.array([1, 1, 0.3, 1, 0.3, 0.3])  # per reading, towards the particles' mean

_PARTICLES, _SAMPLED = 300, 36  # in all, and those that score the candidate arms
_POOL = 2**14  # random numbers are drawn once, and then read from a random place
_MAX_GAP_TTIS = 50  # a longer time between readings counts as this
_NEPERS = math.log(10) / 10
_JUMP_RATE, _BLOCKAGE_RATE = 0.0011, 0.013  # prior probabilities, per reading
_JUMP_VARIANCE, _BLOCKAGE_VARIANCE = 25, 55  # dB² that each adds to the peak's level
# Importance sampling: the share of particles given each rare event, and the part that jumps to the arm just read.
_PROPOSED, _PROPOSED_AT_ARM = 0.04, 0.015
_ODDS_IF_STRONGER, _ODDS_IF_WEAKER = 120.0, 0.2  # of that jump, if the arm read above or below the lobe


@compiled_helper
def _gain(particle: Floats, point: Floats) -> float:
    square = 0.0
    for axis in range(len(point)):
        square += (point[axis] - particle[POSITION + axis]) ** 2
    square /= particle[WIDTH] ** 2
    return float(1 / (1 + square / 8) ** 8 + particle[SIDE_LOBES] / (1 + square / 4))


@compiled("floats2 floats2 floats2 floats floats int float")
def _mutate(
    particles: Floats,
    points: Floats,
    priors: Floats,
    normals: Floats,
    uniforms: Floats,
    arm: int,
    odds: float,
) -> None:
    """Vary one hyperparameter of each particle. Block a few, and move a few: anywhere, or at `odds` to `arm`."""
    axes = points.shape[1]
    for i in range(len(particles)):
        particle, u, which = particles[i], uniforms[i], int(uniforms[i] * 6000) % 6
        value, usual = particle[WIDTH + which], priors[USUAL, which]
        value *= 1 + priors[MUTATION, which] * normals[i] + 0.08 * (usual - value) / (usual + value)
        particle[WIDTH + which] = min(max(value, priors[LOWEST, which]), priors[HIGHEST, which])
        if u < _PROPOSED:
            at_arm = u < _PROPOSED_AT_ARM
            to = arm if at_arm else int((u - _PROPOSED_AT_ARM) / (_PROPOSED - _PROPOSED_AT_ARM) * len(points))
            particle[WEIGHT] *= _JUMP_RATE / _PROPOSED * (odds if at_arm else 1.0)
            particle[PEAK_VARIANCE] += _JUMP_VARIANCE
            for axis in range(axes):
                particle[POSITION + axis] = points[to, axis] + 0.4 * particle[WIDTH] * normals[i + 1 + axis]
                particle[POSITION + axes + axis] *= 0.7 + 0.7 * normals[i + 1 + axes]
        elif u < 2 * _PROPOSED:
            particle[WEIGHT] *= _BLOCKAGE_RATE / _PROPOSED
            particle[PEAK_VARIANCE] += _BLOCKAGE_VARIANCE


@compiled("floats2 floats2 floats floats float")
def _propagate(particles: Floats, box: Floats, radii: Floats, normals: Floats, elapsed: float) -> None:
    """Let TTIs pass, with empirical drag. A peak stays in the arms' `box`, and each factor of it on its sphere."""
    axes, n = box.shape[1], 0
    size = axes // len(radii)
    for particle in particles:
        position, velocity = particle[POSITION : POSITION + axes], particle[POSITION + axes :]
        particle[PEAK_VARIANCE] += elapsed * particle[PEAK_WALK] ** 2
        particle[FLOOR_VARIANCE] += elapsed * 0.013
        step = particle[POSITION_WALK] * particle[WIDTH] * math.sqrt(elapsed)
        for axis in range(axes):
            velocity[axis] = velocity[axis] * (1 - 0.003 * elapsed) + 0.28 * step * normals[n]
            position[axis] += velocity[axis] * elapsed + step * normals[n + 1]
            if not box[0, axis] <= position[axis] <= box[1, axis]:
                position[axis], velocity[axis] = min(max(position[axis], box[0, axis]), box[1, axis]), 0.0
            n += 2
        for factor in range(len(radii)):
            square, outward = 1e-12, 0.0
            for axis in range(factor * size, (factor + 1) * size):
                square += position[axis] ** 2
                outward += position[axis] * velocity[axis]
            for axis in range(factor * size, (factor + 1) * size):
                velocity[axis] -= outward / square * position[axis]
                position[axis] *= radii[factor] / math.sqrt(square)


@compiled("floats2 floats float")
def _reweight(particles: Floats, point: Floats, reward_db: float) -> float:
    """Bayes' rule, with an extended Kalman step on each particle's two levels. Returns the reading's density."""
    before = after = 0.0
    for particle in particles:
        lobe = _gain(particle, point) * math.exp(_NEPERS * min(particle[PEAK] - particle[FLOOR], 100.0))
        share = lobe / (1 + lobe)
        error = reward_db - particle[FLOOR] - math.log(1 + lobe) / _NEPERS
        with_peak = particle[PEAK_VARIANCE] * share + particle[COVARIANCE] * (1 - share)
        with_floor = particle[COVARIANCE] * share + particle[FLOOR_VARIANCE] * (1 - share)
        noise = particle[NOISE] ** 2 + particle[FLOOR_NOISE] ** 2 * (1 - share)
        precision = 1 / (with_peak * share + with_floor * (1 - share) + noise)
        misfit = 1 + error * error * precision / T_DOF
        before += particle[WEIGHT]
        particle[WEIGHT] *= T_PEAK_DENSITY * math.sqrt(precision) / misfit**4
        after += particle[WEIGHT]
        precision *= min(1.0, 2 / misfit)  # an outlier moves the levels less
        particle[PEAK] += with_peak * precision * error
        particle[FLOOR] += with_floor * precision * error
        particle[PEAK] = max(particle[PEAK], particle[FLOOR])
        particle[PEAK_VARIANCE] = min(particle[PEAK_VARIANCE] - with_peak**2 * precision, 200.0)
        particle[FLOOR_VARIANCE] -= with_floor**2 * precision
        cap = math.sqrt(abs(particle[PEAK_VARIANCE] * particle[FLOOR_VARIANCE]))
        particle[COVARIANCE] = min(max(particle[COVARIANCE] - with_peak * with_floor * precision, -cap), cap)
    for particle in particles:
        particle[WEIGHT] /= after
    return after / before


@compiled("floats2 floats2 ints floats2")
def _losses(particles: Floats, points: Floats, arms: Integers, out_db: Floats) -> None:
    """Fill `out_db` (particles, arms) with how far each arm is below each particle's peak."""
    for i in range(len(particles)):
        contrast = math.exp(_NEPERS * min(particles[i, PEAK] - particles[i, FLOOR], 100.0))
        for a in range(len(arms)):
            lobe = _gain(particles[i], points[arms[a]]) * contrast
            out_db[i, a] = math.log((1 + contrast) / (1 + lobe)) / _NEPERS


class MovingLobe:
    """Tracks a lobe over arms at `coordinates` (K, factors, D). Its width is within `widths`, in the same unit."""

    name = "moving lobe"

    def __init__(self, coordinates: Floats, widths: tuple[float, float], rng: np.random.Generator) -> None:
        self._rng = rng
        self._points = points = coordinates.reshape(len(coordinates), -1).copy()
        self._half_lengths = (points**2).sum(axis=1) / 2
        self._radii = np.linalg.norm(coordinates[0], axis=1)
        self._box = np.array([points.min(axis=0), points.max(axis=0)])
        narrowest, widest = widths
        self._priors = np.array([(narrowest, math.sqrt(narrowest * widest), widest, 0.09), *_PRIORS]).T.copy()
        self._position = slice(POSITION, POSITION + points.shape[1])
        self._normals = rng.standard_normal(2 * _PARTICLES * points.shape[1] + _POOL)
        self._uniforms = rng.random(_PARTICLES + _POOL)

        self._particles = particles = np.zeros((_PARTICLES, POSITION + 2 * points.shape[1]))
        particles[:, WEIGHT] = 1 / _PARTICLES
        particles[:, PEAK], particles[:, FLOOR] = rng.uniform(1, 22, _PARTICLES), -3  # from the first reading
        particles[:, PEAK_VARIANCE : COVARIANCE + 1] = 120, 110, 100
        lowest, highest = np.log(self._priors[[LOWEST, HIGHEST]])
        particles[:, WIDTH:POSITION] = np.exp(rng.uniform(lowest, highest, (_PARTICLES, len(lowest))))
        particles[:, self._position] = rng.choice(points, _PARTICLES)
        self._mean = particles.mean(axis=0)
        self._recent = points.mean(axis=0)  # the middle of the last few arms
        self._probe = SideLobeProbe(points, rng)
        self._t = 0

    def _resampled(self, count: int) -> Floats:
        edges = self._particles[:, WEIGHT].cumsum()
        marks = (np.arange(count) + self._rng.random()) * (edges[-1] / count)
        return np.asarray(self._particles.take(edges.searchsorted(marks), axis=0, mode="clip"))

    def _elapsed(self, t: int) -> float:
        return float(min(max(t - self._t, 0), _MAX_GAP_TTIS))

    def choose(self, t: int, pending: PendingArms) -> int:
        """An arm near the expected peak. An empirical bonus favours the side not just read, to show the slope."""
        width, usual_width = self._mean[WIDTH], self._priors[USUAL, 0]
        if (probed := self._probe.choose(t, self._mean[self._position], usual_width)) is not None:
            return probed
        sample = self._resampled(_SAMPLED)
        sample[:, self._position] += self._elapsed(t) * sample[:, self._position.stop :]
        peaks = sample[::3, self._position]
        peaks = peaks + 0.21 * width * self._rng.standard_normal(peaks.shape)
        arms = (peaks @ self._points.T - self._half_lengths).argmax(axis=1)
        arms[0] = self._rng.integers(len(self._points))  # a way out, should the others never give a reward
        losses_db = np.empty((_SAMPLED, len(arms)))
        _losses(sample, self._points, arms, losses_db)
        means_db = losses_db.sum(axis=0) / _SAMPLED
        sds_db = np.sqrt(((losses_db - means_db) ** 2).sum(axis=0) / _SAMPLED)
        novelty = np.minimum(np.sqrt(((self._points[arms] - self._recent) ** 2).sum(axis=1)) / width, 0.65)
        bonuses_db = sds_db * (0.07 + novelty) + 0.3 * novelty
        return int(arms[(bonuses_db - means_db - pending.penalties_db(arms)).argmax()])

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        first, second, third = (self._rng.random(3) * _POOL).astype(int)
        # The aim is the strongest lobe, so a reading above the tracked level is believed readily.
        odds = _ODDS_IF_STRONGER if reward_db > self._probe.level_db else _ODDS_IF_WEAKER
        particles, points = self._particles, self._points
        _mutate(particles, points, self._priors, self._normals[first:], self._uniforms[second:], arm, odds)
        _propagate(particles, self._box, self._radii, self._normals[third:], self._elapsed(t))
        density = _reweight(particles, points[arm], reward_db)
        self._t = max(t, self._t)

        weights = particles[:, WEIGHT]
        self._mean = weights @ particles
        self._priors[USUAL] += _USUAL_RATES * (self._mean[WIDTH:POSITION] - self._priors[USUAL])
        if t not in self._probe.ttis:
            self._recent = (self._recent + points[arm]) / 2
        self._probe.learn(t, arm, reward_db, self._mean[self._position], self._priors[USUAL, 0])
        if weights @ weights * _PARTICLES > 2:  # the effective sample size is below half
            self._particles = self._resampled(_PARTICLES)
            self._particles[:, WEIGHT] = 1 / _PARTICLES
        return math.log(density)
