"""A lobe that stays where it is: a posterior over its shapes, and a local GP for what each leaves unexplained."""

import math

import numpy as np

from hil.policies.auto.contest import log_density
from hil.policies.auto.lobes import AVERAGE, CHANCE, COUNT, LEVEL, NEIGHBOURS, appraise, draw, predict, weigh
from hil.policies.auto.shapes import FAMILY, PEAK, Shapes
from hil.policies.auto.unanswered import Unanswered
from hil.policies.spaces import Floats, Integers

_MOST_SITES = 1_024
_WELL_KNOWN = 6  # readings of an arm, after which more say little about the lobe's shape
# How long a gain is expected to last: that of a better arm nearby, and that of a stronger lobe elsewhere.
_POLISHING_TTIS, _SEARCHING_TTIS_PER_LOBE, _MOST_SEARCHING_TTIS = 50, 20, 500
_LOBES_IN_VIEW = 4  # among so few, every reading shows them all
_LONGEST_PATIENCE = 100


class StillLobe:
    """A site is an arm that has been read. `_noise` is a reading's variance, learned from repeats."""

    name = "still lobe"

    def __init__(self, shapes: Shapes, rng: np.random.Generator) -> None:
        self._shapes, self._rng = shapes, rng
        self._size = shapes.codes.shape[1]
        self._near, self._work = np.zeros(NEIGHBOURS, dtype=np.int64), np.zeros((NEIGHBOURS + 1, NEIGHBOURS))
        self.restart()

    def restart(self) -> None:
        priors = self._shapes.priors
        self._beliefs = np.c_[priors, np.zeros_like(priors), np.full_like(priors, 1e4)]
        self._alive = np.arange(len(priors))
        self._sites = np.zeros(0, dtype=np.int64)
        self._readings = np.zeros((self._size, 2))
        self._noise, self._count, self._repeats = 0.3, 0, 0
        self._settled = 0.0  # the share of recent readings that were repeats
        self._favourites = np.full(4, self._rng.integers(self._size))
        self._last = 0

    @property
    def is_ready(self) -> bool:
        """Whether it has seen enough to be judged by its predictions."""
        return self._repeats > 0 or self._count > 8

    def choose(self, t: int, unanswered: Unanswered) -> int:
        """The arm with the highest mean plus what its expected gain would earn over the TTIs to come."""
        holding = self._settled > 0.99 and self._readings[self._last, COUNT] > 2 * _WELL_KNOWN
        if holding and self._count % 4 and not unanswered.handicaps_db(self._last):
            return self._last
        draws = 48 + int(250 * (1 - self._settled))
        chosen, shares = np.empty(draws, dtype=np.int64), np.empty(draws)
        drawn = draw(self._beliefs, self._alive, self._rng.random(), chosen, shares)
        chosen, shares = chosen[:drawn], shares[:drawn] / shares[:drawn].sum()
        arms = self._candidates(chosen)
        means, gains = np.empty((2, len(arms)))
        forecast, levels_db = self._predict(arms, chosen), self._beliefs[chosen, LEVEL]
        hidden = shares @ self._shapes.room[self._shapes.lobes[chosen, FAMILY]] - _LOBES_IN_VIEW
        searching = min(_SEARCHING_TTIS_PER_LOBE * max(hidden, 0), _MOST_SEARCHING_TTIS) / _POLISHING_TTIS
        appraise(forecast, shares, levels_db, self._noise, searching, means, gains)
        # The longer a run has lasted, the more it is worth to be sure.
        gains *= _POLISHING_TTIS * min(1 + (self._count / 500) ** 3, _LONGEST_PATIENCE)
        self._favourites = arms[np.append(means.argmax(), (means + gains).argsort()[-3:])]
        if len(awaited := unanswered.awaited()):
            gains *= (1 - self._correlations(chosen[shares.argmax()], awaited[:, None], arms) ** 2).prod(
                axis=0
            )
        self._last = int(arms[(means + gains - unanswered.handicaps_db(arms)).argmax()])
        return self._last

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        count, average_db = self._readings[arm]
        if count >= _WELL_KNOWN:
            score = log_density(reward_db - average_db, self._noise * (1 + 1 / count))
        else:
            forecast = self._predict(np.array([arm]), self._alive)
            density, left = weigh(
                self._beliefs, self._alive, forecast, self._noise, reward_db, self._near_best(arm)
            )
            self._alive, score = self._alive[:left], math.log(density)
        self._pool(arm, reward_db)
        return score

    def _candidates(self, lobes: Integers) -> Integers:
        """The last step's favourites, some arms around the best, some from anywhere, and some likely peaks."""
        lots, around = self._rng.random(26), self._shapes.around[self._favourites[0]]
        near = around[(lots[:7] ** 2 * len(around)).astype(np.int64)]
        anywhere = (lots[7:10] * self._size).astype(np.int64)
        peaks = self._shapes.lobes[lobes[(lots[10:] * len(lobes)).astype(np.int64)], PEAK]
        arms = np.sort(np.concatenate([self._favourites, near, anywhere, peaks]))
        return np.asarray(arms[np.append(True, arms[1:] > arms[:-1])])

    def _predict(self, arms: Integers, chosen: Integers) -> Floats:
        shapes, out = self._shapes, np.empty((4, len(arms), len(chosen)))
        predict(
            shapes.codes,
            shapes.first_rows,
            shapes.correlations,
            shapes.curves,
            shapes.lobes,
            self._beliefs,
            self._sites,
            self._readings,
            self._noise,
            arms,
            chosen,
            self._near,
            self._work,
            out,
        )
        return out

    def _correlations(self, lobe: int, first: Integers, second: Integers | int) -> Floats:
        shapes = self._shapes
        family = shapes.lobes[lobe, FAMILY]
        return np.asarray(
            shapes.correlations[family, shapes.codes[shapes.first_rows[family] + first, second]]
        )

    def _near_best(self, arm: int) -> int:
        if not len(self._sites):
            return 0
        likeliest = int(self._beliefs[:, CHANCE].argmax())
        best = self._sites[self._readings[self._sites, AVERAGE].argmax()]
        return int(self._correlations(likeliest, best, arm) > 0.25)

    def _pool(self, arm: int, reward_db: float) -> None:
        count, average_db = self._readings[arm]
        self._count += 1
        self._settled += 0.25 * (bool(count) - self._settled)
        if count:
            self._repeats += 1
            square = min((reward_db - average_db) ** 2 * count / (count + 1), 16 * self._noise)
            self._noise += (square + 0.003 - self._noise) / min(self._repeats + 3, 300)
        else:
            if len(self._sites) == _MOST_SITES:
                weakest = self._readings[self._sites, AVERAGE].argmin()
                self._readings[self._sites[weakest]] = 0.0
                self._sites = np.delete(self._sites, weakest)
            self._sites = np.append(self._sites, arm)
        self._readings[arm] = count + 1, average_db + (reward_db - average_db) / (count + 1)
