"""Arms with no geometry, each of which drifts by itself: a Kalman filter for each of a few speeds and noises."""

import itertools

import numpy as np

from hil.policies.auto.contest import log_density
from hil.policies.auto.unanswered import Unanswered

_FADING_PER_TTI, _NOISE = np.array(list(itertools.product([1e-3, 3e-3, 1e-2, 4e-2], [0.1, 0.8, 6.0]))).T
_MEMORY = 0.995
_EXPLORATION = 2.8


class DriftingArms:
    name = "drifting arms"

    def __init__(self, arms: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self._means_db = np.zeros((len(_NOISE), arms))
        self._doubts = np.ones_like(self._means_db)  # as shares of the variance between arms
        self._heard_at = np.full(arms, -np.inf)
        self._scores = np.zeros(len(_NOISE))
        self._level_db, self._variance = 0.0, 25.0

    def choose(self, t: int, unanswered: Unanswered) -> int:
        best = self._scores.argmax()
        kept = np.exp(-_FADING_PER_TTI[best] * np.maximum(t - self._heard_at, 0))
        sds = np.sqrt(self._variance * (1 - kept**2 * (1 - self._doubts[best])))
        bonuses_db = _EXPLORATION * sds * (1 + 0.01 * self._rng.random(len(sds)))  # breaks ties at random
        bounds_db = kept * (self._means_db[best] - self._level_db) + bonuses_db
        return int((bounds_db - unanswered.handicaps_db(slice(None))).argmax())

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        kept = np.exp(-_FADING_PER_TTI * max(t - self._heard_at[arm], 0))
        means_db = self._level_db + kept * (self._means_db[:, arm] - self._level_db)
        doubts = 1 - kept**2 * (1 - self._doubts[:, arm])
        variances, errors_db = self._variance * doubts + _NOISE, reward_db - means_db
        densities = np.array(list(map(log_density, errors_db.tolist(), variances.tolist())))
        density = float(densities[self._scores.argmax()])
        self._scores = _MEMORY * self._scores + densities
        gains = self._variance * doubts / variances
        self._means_db[:, arm], self._doubts[:, arm] = means_db + gains * errors_db, doubts * (1 - gains)
        self._heard_at[arm] = max(t, self._heard_at[arm])
        latest_db = self._means_db[self._scores.argmax(), self._heard_at > -np.inf]
        self._level_db = float(latest_db.mean())
        self._variance = float((((latest_db - self._level_db) ** 2).sum() + 75) / (len(latest_db) + 2))
        return density
