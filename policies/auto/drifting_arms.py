"""`auto`'s model of arms with no geometry: each arm's reward drifts by itself, and Kalman filters follow it."""

import itertools

import numpy as np

from hil.policies.auto.arm_model import PendingArms
from hil.policies.auto.selection import log_density

# There is a filter for each pair of a decay rate, per TTI, and a noise variance, in dB².
_DECAYS, _NOISES = np.array(list(itertools.product([1e-3, 3e-3, 1e-2, 4e-2], [0.1, 0.8, 6.0]))).T
_SCORE_DISCOUNT = 0.995  # per reading, on each filter's log likelihood
_EXPLORATION = 2.8  # standard deviations added to the mean
_PRIOR_VARIANCE = 25.0  # between arms, in dB²; it counts as three arms


class DriftingArms:
    """UCB on the likeliest filter. An arm's offset from the mean of all is AR(1): `x <- exp(-decay) x + noise`."""

    name = "drifting arms"

    def __init__(self, arms: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._means_db = np.zeros((len(_NOISES), arms))
        self._variances = np.ones_like(self._means_db)  # as shares of the variance between arms
        self._read_at = np.full(arms, -np.inf)
        self._scores = np.zeros(len(_NOISES))
        self._level_db, self._between_arms = 0.0, _PRIOR_VARIANCE

    def choose(self, t: int, pending: PendingArms) -> int:
        best = self._scores.argmax()
        kept = np.exp(-_DECAYS[best] * np.maximum(t - self._read_at, 0))
        sds = np.sqrt(self._between_arms * (1 - kept**2 * (1 - self._variances[best])))
        bonuses_db = _EXPLORATION * sds * (1 + 0.01 * self._rng.random(len(sds)))  # breaks ties at random
        bounds_db = kept * (self._means_db[best] - self._level_db) + bonuses_db
        return int((bounds_db - pending.penalties_db(slice(None))).argmax())

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        kept = np.exp(-_DECAYS * max(t - self._read_at[arm], 0))
        means_db = self._level_db + kept * (self._means_db[:, arm] - self._level_db)
        shares = 1 - kept**2 * (1 - self._variances[:, arm])
        variances, errors_db = self._between_arms * shares + _NOISES, reward_db - means_db
        densities = np.array(list(map(log_density, errors_db.tolist(), variances.tolist())))
        density = float(densities[self._scores.argmax()])
        self._scores = _SCORE_DISCOUNT * self._scores + densities
        gains = self._between_arms * shares / variances
        self._means_db[:, arm], self._variances[:, arm] = means_db + gains * errors_db, shares * (1 - gains)
        self._read_at[arm] = max(t, self._read_at[arm])
        latest_db = self._means_db[self._scores.argmax(), self._read_at > -np.inf]
        self._level_db = float(latest_db.mean())
        squares = ((latest_db - self._level_db) ** 2).sum() + 3 * _PRIOR_VARIANCE
        self._between_arms = float(squares / (len(latest_db) + 2))
        return density
