"""`auto`'s model of a lobe that stays put: a posterior over hypotheses, and a local GP on their residuals."""

import math

import numpy as np

from hil.policies.auto import lobe_math
from hil.policies.auto.arm_model import PendingArms
from hil.policies.auto.lobe_hypotheses import PATTERN, PEAK, LobeHypotheses
from hil.policies.auto.lobe_math import AVERAGE, COUNT, LEVEL, NEIGHBOURS, PROBABILITY
from hil.policies.auto.selection import log_density
from hil.policies.spaces import Floats, Integers

_MAX_SITES = 1_024  # bounds a step's cost; the weakest is dropped
_WELL_KNOWN = 6  # readings of an arm, after which more say little about the lobe's shape
# How long a gain is expected to last: that of a better arm nearby, and that of a stronger lobe elsewhere.
_REFINE_TTIS, _SEARCH_TTIS_PER_LOBE, _MAX_SEARCH_TTIS = 50, 20, 500
_GROWTH_READINGS, _MAX_GROWTH = 500, 100  # those horizons grow by `1 + (readings / 500)^3`, up to this factor
_LOBES_IN_VIEW = 4  # among so few, every reading shows them all
_MIN_DRAWS, _MORE_DRAWS = 48, 250  # lobes sampled in a step: always, and while the arms are new
_FIRST_NOISE = 0.3  # dB², until repeats show it


class StillLobe:
    """An arm at distance d from a hypothesis's peak reads `level + mean[d] + sd[d] * residual + noise`.

    The level has a Kalman filter, and the residual is a GP of unit variance. A site is an arm that has been read.
    `_noise` is a reading's variance in dB², learned from repeats. Coefficients with no name are empirical.
    """

    name = "still lobe"

    def __init__(self, hypotheses: LobeHypotheses, rng: np.random.Generator) -> None:
        self._hypotheses, self._rng = hypotheses, rng
        self._size = len(hypotheses.nearest_arms)
        self._near, self._work = np.zeros(NEIGHBOURS, dtype=np.int64), np.zeros((NEIGHBOURS + 1, NEIGHBOURS))
        self.restart()

    def restart(self) -> None:
        """Forget every reading."""
        priors = self._hypotheses.priors
        self._posterior = np.c_[priors, np.zeros_like(priors), np.full_like(priors, 1e4)]
        self._active = np.arange(len(priors))
        self._sites = np.zeros(0, dtype=np.int64)
        self._readings = np.zeros((self._size, 2))
        self._noise, self._count, self._repeats = _FIRST_NOISE, 0, 0
        self._repeat_share = 0.0  # the share of recent readings that were repeats
        self._best_arms = np.full(4, self._rng.integers(self._size))
        self._last = 0

    @property
    def is_ready(self) -> bool:
        """Whether it has enough readings for its predictions to be compared with other models'."""
        return self._repeats > 0 or self._count > 8

    def choose(self, t: int, pending: PendingArms) -> int:
        """The arm with the highest mean plus what its expected gain would earn over the TTIs to come."""
        holding = self._repeat_share > 0.99 and self._readings[self._last, COUNT] > 2 * _WELL_KNOWN
        if holding and self._count % 4 and not pending.penalties_db(self._last):
            return self._last
        draws = _MIN_DRAWS + int(_MORE_DRAWS * (1 - self._repeat_share))
        chosen, shares = np.empty(draws, dtype=np.int64), np.empty(draws)
        drawn = lobe_math.sample_lobes(self._posterior, self._active, self._rng.random(), chosen, shares)
        chosen, shares = chosen[:drawn], shares[:drawn] / shares[:drawn].sum()
        arms = self._candidates(chosen)
        means, gains = np.empty((2, len(arms)))
        forecast, levels_db = self._predict(arms, chosen), self._posterior[chosen, LEVEL]
        patterns = self._hypotheses.lobes[chosen, PATTERN]
        hidden = shares @ self._hypotheses.resolvable[patterns] - _LOBES_IN_VIEW
        search_weight = min(_SEARCH_TTIS_PER_LOBE * max(hidden, 0), _MAX_SEARCH_TTIS) / _REFINE_TTIS
        lobe_math.expected_gains(forecast, shares, levels_db, self._noise, search_weight, means, gains)
        # The longer a run has lasted, the more it is worth to be sure.
        gains *= _REFINE_TTIS * min(1 + (self._count / _GROWTH_READINGS) ** 3, _MAX_GROWTH)
        self._best_arms = arms[np.append(means.argmax(), (means + gains).argsort()[-3:])]
        if len(awaited := np.flatnonzero(pending.plays > 0.8)[:16]):  # their rewards are probably on the way
            correlations = self._correlations(chosen[shares.argmax()], awaited[:, None], arms)
            gains *= (1 - correlations**2).prod(axis=0)
        self._last = int(arms[(means + gains - pending.penalties_db(arms)).argmax()])
        return self._last

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        count, average_db = self._readings[arm]
        if count >= _WELL_KNOWN:
            score = log_density(reward_db - average_db, self._noise * (1 + 1 / count))
        else:
            forecast, near_best = self._predict(np.array([arm]), self._active), self._near_best(arm)
            lobes = self._posterior, self._active, forecast
            density, left = lobe_math.update_posterior(*lobes, self._noise, reward_db, near_best)
            self._active, score = self._active[:left], math.log(density)
        self._add_reading(arm, reward_db)
        return score

    def _candidates(self, lobes: Integers) -> Integers:
        """The last step's best arms, some arms around the best, some from anywhere, and some likely peaks."""
        uniforms, nearest_arms = self._rng.random(26), self._hypotheses.nearest_arms[self._best_arms[0]]
        near = nearest_arms[(uniforms[:7] ** 2 * len(nearest_arms)).astype(np.int64)]
        anywhere = (uniforms[7:10] * self._size).astype(np.int64)
        peaks = self._hypotheses.lobes[lobes[(uniforms[10:] * len(lobes)).astype(np.int64)], PEAK]
        arms = np.sort(np.concatenate([self._best_arms, near, anywhere, peaks]))
        return np.asarray(arms[np.append(True, arms[1:] > arms[:-1])])

    def _predict(self, arms: Integers, chosen: Integers) -> Floats:
        out = np.empty((4, len(arms), len(chosen)))
        state = self._posterior, self._sites, self._readings, self._noise
        lobe_math.predict_arms(*self._hypotheses.tables, *state, arms, chosen, self._near, self._work, out)
        return out

    def _correlations(self, lobe: int, first: Integers, second: Integers | int) -> Floats:
        bins, first_rows, correlations, _, lobes = self._hypotheses.tables
        pattern = lobes[lobe, PATTERN]
        return np.asarray(correlations[pattern, bins[first_rows[pattern] + first, second]])

    def _near_best(self, arm: int) -> int:
        if not len(self._sites):
            return 0
        likeliest = int(self._posterior[:, PROBABILITY].argmax())
        best = self._sites[self._readings[self._sites, AVERAGE].argmax()]
        return int(self._correlations(likeliest, best, arm) > 0.25)

    def _add_reading(self, arm: int, reward_db: float) -> None:
        count, average_db = self._readings[arm]
        self._count += 1
        self._repeat_share += 0.25 * (bool(count) - self._repeat_share)
        if count:
            self._repeats += 1
            square = min((reward_db - average_db) ** 2 * count / (count + 1), 16 * self._noise)
            self._noise += (square + 0.003 - self._noise) / min(self._repeats + 3, 300)
        else:
            if len(self._sites) == _MAX_SITES:
                weakest = self._readings[self._sites, AVERAGE].argmin()
                self._readings[self._sites[weakest]] = 0.0
                self._sites = np.delete(self._sites, weakest)
            self._sites = np.append(self._sites, arm)
        self._readings[arm] = count + 1, average_db + (reward_db - average_db) / (count + 1)
