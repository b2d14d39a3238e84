"""The posterior and its search for a finite space, whose every arm is scored in every step."""

import math
import random
from collections import deque
from collections.abc import Hashable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from hil.policies.compiled import compiled, compiled_helper
from hil.policies.gp.cholesky import FROM_ONES, FROM_REWARDS, NOISE, VARIANCE, update_factor
from hil.policies.gp.covariance import Covariance, FiniteKernel, scale_by_chords
from hil.policies.gp.hyperparameters import GpFit, KernelParams
from hil.policies.gp.posterior import ExplorationSds, GpPosterior, padded_table
from hil.policies.gp.readings import PooledReadings
from hil.policies.spaces import Floats, Integers

# Kernel rows are 30-bit fractions: reading them is most of a step, and float32 is too coarse.
_ONE = 2.0**30
_NEGLIGIBLE = 1e-14  # a row with less weight than this is not read
_PLAYS_PER_AMPLITUDE = 64.0  # plays of an arm with no reward that lower its bound by one amplitude
_PENDING_DECAY = 0.98  # the share of those plays that still counts after each reading of another arm
_MAX_AWAITED = 128  # plays that narrow their neighbours' bounds; each adds about K to the cost of a step
_TIE = 1e-3  # the random jitter that breaks ties, as a share of the amplitude


@compiled_helper
def _combine_rows(rows: NDArray[np.int32], u: Floats, v: Floats, first: Floats, second: Floats) -> None:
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
def _update_arms(
    first_slot: int,
    second_slot: int,
    n: int,
    noise_ratio: float,
    features: Floats,
    cubics: Floats,
    per_chord: float,
    upper: Floats,
    order: Integers,
    site_data: Floats,
    sums: Floats,
    points: Integers,
    rows: NDArray[np.int32],
    moments: Floats,
    work: Floats,
) -> int:
    """Update one site or two in the factor, then every arm's moments. Returns the new number of sites."""
    slots, arms = len(rows), moments.shape[1]
    directions, changes = work[0:2], work[2:4]
    count = 1 if first_slot == second_slot else 2
    for j in range(count):
        slot = second_slot if j else first_slot
        row, scratch = work[0, :arms], work[1]
        if site_data[NOISE, slot] == 0:
            for k in range(arms):
                row[k] = _ONE
            scale_by_chords(features, points[slot, 0], cubics, per_chord, scratch, row)
            for k in range(arms):
                rows[slot, k] = np.int32(max(row[k] + 0.5, 1.0))
        for i in range(n):
            row[order[i]] = rows[slot, points[order[i], 0]] / _ONE
        change = changes[j, : slots + 3]
        n = update_factor(upper, order, n, site_data, sums, slot, noise_ratio, row, scratch, change)
    _combine_rows(rows, changes[0], changes[count - 1], directions[0, :arms], directions[1, :arms])
    for j in range(count):
        moves = changes[j, slots:]
        variance, from_rewards, from_ones = moves[VARIANCE], moves[FROM_REWARDS], moves[FROM_ONES]
        for k in range(arms):
            along = directions[j, k] * (1 / _ONE)
            moments[VARIANCE, k] += variance * along * along
            moments[FROM_REWARDS, k] += from_rewards * along
            moments[FROM_ONES, k] += from_ones * along
    return n


class FinitePosterior(GpPosterior):
    """Also keeps the mean and variance of every arm, at a cost of sites x arms a step."""

    def __init__(self, covariance: Covariance, readings: PooledReadings) -> None:
        super().__init__(covariance, readings)
        (kernel,) = covariance.parts
        assert isinstance(kernel, FiniteKernel)
        self._kernel = kernel
        self._rows = padded_table(readings.capacity, kernel.size, np.int32)
        self._work = padded_table(4, kernel.size + 3)
        self.moments = np.zeros((3, kernel.size))

    def reset(self, params: KernelParams) -> None:
        super().reset(params)
        self.moments.fill(0.0)
        self.moments[VARIANCE] = 1.0

    def update_sites(self, slots: list[int]) -> None:
        (length_id,), noise_ratio = self.params
        kernel = noise_ratio, self._kernel.features, *self._kernel.tables[length_id]
        factor = self.upper, self.order, self.site_data, self.readings.sums, self.readings.points
        state = *kernel, *factor, self._rows, self.moments, self._work
        self.sites = _update_arms(slots[0], slots[-1], self.sites, *state)

    def at(self, point: Integers, level_db: float) -> tuple[float, float]:
        moments = self.moments[:, point[0]].tolist()
        return moments[FROM_REWARDS] - level_db * moments[FROM_ONES], moments[VARIANCE]

    def mean_and_sd(self, fit: GpFit) -> tuple[Floats, Floats]:
        """Every arm's mean and standard deviation (K,), in dB from the first reward."""
        mean_db = self.moments[FROM_REWARDS] + fit.level_db * (1 - self.moments[FROM_ONES])
        return mean_db, fit.amplitude_db * np.sqrt(np.maximum(self.moments[VARIANCE], 0.0))

    def variance_left(self, arm: int) -> Floats:
        """The share of each arm's variance that a reading of `arm` would leave, by their prior correlation."""
        (length_id,), noise_ratio = self.params
        correlations = np.empty(self._kernel.size)
        self._kernel.fill_row(length_id, arm, correlations)
        correlations[arm] = 0.0  # the search itself narrows the arm that was played
        variance = max(self.moments.item(VARIANCE, arm), 0.0)
        left: Floats = 1 - correlations**2 * (variance / (variance + noise_ratio))
        return left


@compiled("floats2 float float float float floats float floats int floats")
def _highest_bound(
    moments: Floats,
    level: float,
    amplitude: float,
    exploration: float,
    noise_ratio: float,
    pending: Floats,
    kept: float,
    jitters: Floats,
    shift: int,
    scores: Floats,
) -> int:
    jitter = jitters[shift:]
    for k in range(len(scores)):
        plays = pending[k] * kept if pending[k] > 1e-6 else 0.0
        pending[k] = plays
        variance = max(moments[VARIANCE, k], 0.0)
        variance *= noise_ratio / (noise_ratio + np.rint(plays) * variance)
        bonus = exploration * math.sqrt(variance) - plays * (1 / _PLAYS_PER_AMPLITUDE) + jitter[k]
        scores[k] = moments[FROM_REWARDS, k] - level * moments[FROM_ONES, k] + amplitude * bonus
    best, highest = 0, scores[0]
    for k in range(len(scores)):
        if scores[k] > highest:
            best, highest = k, scores[k]
    pending[best] += 1.0
    return best


class ExhaustiveSearch:
    """Finds the highest upper confidence bound among all arms, breaking near ties at random.

    A play that awaits its reward already narrows that arm's bound, so late rewards do not waste probes, and an arm
    with no rewards is not played for ever.
    """

    def __init__(self, arms: int, seed: int) -> None:
        self._random = random.Random(seed)
        self._jitters = _TIE * np.random.default_rng(seed).random(2 * arms)
        self._pending = np.zeros(arms)
        self._scores = np.zeros(arms)
        self._kept = 1.0
        self._awaited: deque[tuple[int, Floats]] = deque(maxlen=_MAX_AWAITED)  # TTI and `variance_left`

    def on_reward(self, t: int, key: Hashable) -> None:
        """Note that the reward of TTI `t` has come, for the arm `key`. Earlier plays are no longer awaited."""
        assert isinstance(key, int)
        self._pending[key] = 0.0
        self._kept *= _PENDING_DECAY
        while self._awaited and self._awaited[0][0] <= t:
            self._awaited.popleft()

    def best(self, t: int, posterior: GpPosterior, fit: GpFit, sds: ExplorationSds, late: bool) -> int:
        """The arm with the highest upper confidence bound, to be played in TTI `t`.

        If rewards come `late`, each arm's variance is cut by the one awaited play that says most about it, much as
        in GP-BUCB (Desautels et al. 2014). So one unknown region does not draw a whole run of probes.
        """
        assert isinstance(posterior, FinitePosterior)
        moments = posterior.moments
        if self._awaited:
            moments = moments.copy()
            moments[VARIANCE] *= reduce(np.minimum, [left for _, left in self._awaited])
        arm = self.best_of(moments, fit.level_db, fit.amplitude_db, sds[0], fit.params.noise_ratio)
        if late:
            self._awaited.append((t, posterior.variance_left(arm)))
        return arm

    def best_of(self, moments: Floats, level: float, amplitude: float, sds: float, noise_ratio: float) -> int:
        """The same from `moments` (3, K) and a prior in dB, at `sds` standard deviations. It counts as a play."""
        kept, self._kept = self._kept, 1.0
        shift = int(self._random.random() * len(self._scores))
        state = self._pending, kept, self._jitters, shift, self._scores
        return _highest_bound(moments, level, amplitude, sds, noise_ratio, *state)
