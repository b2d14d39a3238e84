"""The posterior and its search for a finite space, whose every arm is scored in every step."""

import math
import random
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from hil.policies.compiled import compiled, helper
from hil.policies.gp.covariance import Covariance, FiniteKernel, scale_by_chords
from hil.policies.gp.factor import FROM_ONES, FROM_REWARDS, NOISE, VARIANCE, revise
from hil.policies.gp.learner import Fit, Shape
from hil.policies.gp.posterior import Deviations, Posterior, padded_table
from hil.policies.gp.readings import Readings
from hil.policies.spaces import Floats, Integers

# Kernel rows are 30-bit fractions: reading them is most of a step, and float32 is too coarse.
_ONE = 2.0**30
_NEGLIGIBLE = 1e-14
_PATIENCE = 64.0  # unanswered tries of an arm that cost it one amplitude
_SILENCE_KEPT = 0.98  # the share of those tries that still counts after each reading of another arm
_TIE = 1e-3  # of the amplitude


@helper
def _weigh_rows(rows: NDArray[np.int32], u: Floats, v: Floats, first: Floats, second: Floats) -> None:
    """first = u @ rows and second = v @ rows, reading each row that counts once."""
    used = np.empty(len(rows), dtype=np.int64)
    n = 0
    for slot in range(len(rows)):
        if abs(u[slot]) + abs(v[slot]) > _NEGLIGIBLE:
            used[n] = slot
            n += 1
    for k in range(len(first)):
        first[k] = second[k] = 0.0
    for i in range(0, n - 3, 4):
        a, b, c, d = used[i], used[i + 1], used[i + 2], used[i + 3]
        ua, ub, uc, ud, va, vb, vc, vd = u[a], u[b], u[c], u[d], v[a], v[b], v[c], v[d]
        for k in range(len(first)):
            ra, rb, rc, rd = rows[a, k], rows[b, k], rows[c, k], rows[d, k]
            first[k] = first[k] + ua * ra + ub * rb + uc * rc + ud * rd
            second[k] = second[k] + va * ra + vb * rb + vc * rc + vd * rd
    for i in range(n - n % 4, n):
        a = used[i]
        ua, va = u[a], v[a]
        for k in range(len(first)):
            first[k] += ua * rows[a, k]
            second[k] += va * rows[a, k]


@compiled("int int int float floats3 floats2 float floats2 ints floats2 floats2 ints2 fixed2 floats2 floats2")
def _follow(
    first_slot: int,
    second_slot: int,
    n: int,
    noise_ratio: float,
    features: Floats,
    cubics: Floats,
    per_chord: float,
    upper: Floats,
    order: Integers,
    held: Floats,
    sums: Floats,
    points: Integers,
    rows: NDArray[np.int32],
    moments: Floats,
    work: Floats,
) -> int:
    """Revise one site or two in the factor, then every arm's moments. Returns the new number of sites."""
    slots, arms = len(rows), moments.shape[1]
    directions, changes = work[0:2], work[2:4]
    count = 1 if first_slot == second_slot else 2
    for j in range(count):
        slot = second_slot if j else first_slot
        row, scratch = work[0, :arms], work[1]
        if held[NOISE, slot] == 0:
            for k in range(arms):
                row[k] = _ONE
            scale_by_chords(features, points[slot, 0], cubics, per_chord, scratch, row)
            for k in range(arms):
                rows[slot, k] = np.int32(max(row[k] + 0.5, 1.0))
        for i in range(n):
            row[order[i]] = rows[slot, points[order[i], 0]] / _ONE
        n = revise(upper, order, n, held, sums, slot, noise_ratio, row, scratch, changes[j, : slots + 3])
    _weigh_rows(rows, changes[0], changes[count - 1], directions[0, :arms], directions[1, :arms])
    for j in range(count):
        moves = changes[j, slots:]
        variance, from_rewards, from_ones = moves[VARIANCE], moves[FROM_REWARDS], moves[FROM_ONES]
        for k in range(arms):
            along = directions[j, k] * (1 / _ONE)
            moments[VARIANCE, k] += variance * along * along
            moments[FROM_REWARDS, k] += from_rewards * along
            moments[FROM_ONES, k] += from_ones * along
    return n


class ArmPosterior(Posterior):
    """Also keeps the mean and variance of every arm, at a cost of sites x arms a step."""

    def __init__(self, covariance: Covariance, readings: Readings) -> None:
        super().__init__(covariance, readings)
        (kernel,) = covariance.parts
        assert isinstance(kernel, FiniteKernel)
        self._kernel = kernel
        self._rows = padded_table(readings.capacity, kernel.size, np.int32)
        self._work = padded_table(4, kernel.size + 3)
        self.moments = np.zeros((3, kernel.size))

    def reset(self, shape: Shape) -> None:
        super().reset(shape)
        self.moments.fill(0.0)
        self.moments[VARIANCE] = 1.0

    def revise(self, slots: list[int]) -> None:
        (rung,), noise_ratio = self.shape
        cubics, per_chord = self._kernel.tables[rung]
        self.sites = _follow(
            slots[0],
            slots[-1],
            self.sites,
            noise_ratio,
            self._kernel.features,
            cubics,
            per_chord,
            self.upper,
            self.order,
            self.held,
            self.readings.sums,
            self.readings.points,
            self._rows,
            self.moments,
            self._work,
        )

    def at(self, point: Integers, level_db: float) -> tuple[float, float]:
        moments = self.moments[:, point[0]].tolist()
        return moments[FROM_REWARDS] - level_db * moments[FROM_ONES], moments[VARIANCE]

    def mean_and_sd(self, fit: Fit) -> tuple[Floats, Floats]:
        mean_db = self.moments[FROM_REWARDS] + fit.level_db * (1 - self.moments[FROM_ONES])
        return mean_db, fit.amplitude_db * np.sqrt(np.maximum(self.moments[VARIANCE], 0.0))


@compiled("floats2 float float float float floats float floats int floats")
def _highest_bound(
    moments: Floats,
    level: float,
    amplitude: float,
    exploration: float,
    noise_ratio: float,
    silence: Floats,
    kept: float,
    jitters: Floats,
    shift: int,
    scores: Floats,
) -> int:
    jitter = jitters[shift:]
    for k in range(len(scores)):
        tries = silence[k] * kept if silence[k] > 1e-6 else 0.0
        silence[k] = tries
        variance = max(moments[VARIANCE, k], 0.0)
        variance *= noise_ratio / (noise_ratio + np.rint(tries) * variance)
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
        self._jitters = _TIE * np.random.default_rng(seed).random(2 * arms)
        self._silence = np.zeros(arms)
        self._scores = np.zeros(arms)
        self._kept = 1.0

    def heard(self, key: Hashable) -> None:
        assert isinstance(key, int)
        self._silence[key] = 0.0
        self._kept *= _SILENCE_KEPT

    def best(self, posterior: Posterior, fit: Fit, exploration: Deviations) -> int:
        assert isinstance(posterior, ArmPosterior)
        return self.best_of(posterior.moments, fit, exploration[0])

    def best_of(self, moments: Floats, fit: Fit, exploration: float) -> int:
        kept, self._kept = self._kept, 1.0
        return _highest_bound(
            moments,
            fit.level_db,
            fit.amplitude_db,
            exploration,
            fit.shape.noise_ratio,
            self._silence,
            kept,
            self._jitters,
            int(self._random.random() * len(self._scores)),
            self._scores,
        )
