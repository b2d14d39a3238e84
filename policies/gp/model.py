"""The GP core: readings in, a posterior and learned settings out. GP policies differ only in how they use it."""

import math
from collections.abc import Hashable
from typing import Any

from hil.policies.base import PolicyError, RewardOrigin
from hil.policies.gp.awaited import AwaitedTries
from hil.policies.gp.covariance import Covariance
from hil.policies.gp.learner import Fit, Known, Learner
from hil.policies.gp.listed import ArmPosterior, ExhaustiveSearch
from hil.policies.gp.posterior import Deviations, Posterior, Search
from hil.policies.gp.readings import Readings
from hil.policies.spaces import Arm, FiniteSpace, Floats, Integers, Space

MAX_SITES = 2_048
MAX_TABLE = 2**25  # sites times arms, or times elements

# Rough microseconds of learning in one step. They are constants, so that runs repeat on any machine.
_LISTED_BUDGET = 60.0
_SEARCHED_BUDGET = 300.0


def _capacity(space: Space, window: int | None) -> int:
    """Slots for every site that can be held, and for one that arrives before the oldest has left."""
    width = sum(part.size if isinstance(part, FiniteSpace) else len(part.radices) for part in space.parts)
    most = min(MAX_SITES, MAX_TABLE // width)
    if min(space.size, window or space.size) > most:
        raise PolicyError(
            f"on {space!r} the window must be {most:,} or less, to bound time and memory", "window"
        )
    return min(space.size, (window or space.size) + 1)


class GaussianProcess:
    """A GP over a space's rewards, with a constant level, on the newest `window` readings.

    When the learner prefers another lengthscale or noise ratio, a second posterior is built over the next steps,
    while the first keeps serving. The one in use is always exact for the settings that `describe` gives.
    """

    _readings_type: type[Readings] = Readings

    def __init__(
        self, space: Space, seed: int, covariance: Covariance, window: int | None, known: Known
    ) -> None:
        self.space = space
        self.readings = self._readings_type(window, _capacity(space, window), len(space.radices))
        self._covariance = covariance
        self._known = known
        self._origin = RewardOrigin()
        self._listed = isinstance(space, FiniteSpace)
        if self._listed:
            self._budget = _LISTED_BUDGET * max(1.0, space.size / 1024)
            self._search: Search = ExhaustiveSearch(space.size, seed)
        else:
            from hil.policies.gp import climb  # compiled only for the spaces that need it

            self._budget = _SEARCHED_BUDGET * max(1.0, len(space.radices) / 100)
            self._search = climb.LocalSearch(space, self.readings.capacity, seed)
        self._awaited = AwaitedTries(space)
        self._learner = Learner(covariance, self.readings, known)
        self.fit = self._learner.first_fit
        self._posterior, self._spare = self._new_posterior(), self._new_posterior()
        self._posterior.reset(self.fit.shape)
        self._next_fit: Fit | None = None
        self._backlog: list[int] = []

    def _new_posterior(self) -> Posterior:
        if self._listed:
            return ArmPosterior(self._covariance, self.readings)
        from hil.policies.gp.climb import PointPosterior

        return PointPosterior(self._covariance, self.readings)

    def highest_bound(self, exploration: Deviations, t: int | None = None) -> Arm:
        """The arm with the highest mean plus `exploration` standard deviations, to be tried in TTI `t`."""
        awaited = self._awaited
        arm = self._search.best(awaited.narrowed(self._posterior), self.fit, awaited.allowed(exploration))
        if t is not None:
            awaited.tried(t, arm, self._posterior)
        return arm

    def observe(self, t: int, arm: Arm, reward_db: float) -> None:
        key: Hashable
        point: Integers | int
        if self._listed:
            key = point = self.space.index(arm)
        else:
            point = self.space.encode(arm)
            key = point.tobytes()
        changed = self.readings.add(t, key, point, self._relative(reward_db))
        self._search.heard(key)
        self._awaited.heard(t)
        self._posterior.revise(changed)
        # Learning matters most at first, and the more the update itself cost, the less is left for it.
        budget = self._budget * max(
            0.15, max(0.5, 1 - self.readings.added / 300) - self._posterior.sites / 200
        )
        if self._next_fit:
            self._rebuild(self._next_fit, changed, budget)
        elif fit := self._learner.advance(self.fit.shape, budget):
            if fit.shape == self.fit.shape:
                self.fit = fit
            else:
                self._next_fit, self._backlog = fit, list(self.readings.slots.values())
                self._spare.reset(fit.shape)

    def _relative(self, reward_db: float) -> float:
        relative_db = self._origin.relative(reward_db)
        if not self.readings.added and self._known.level_db is not None:
            level_db = self._origin.relative(self._known.level_db)
            self._learner.known = self._known._replace(level_db=level_db)
            self.fit = self.fit._replace(level_db=level_db)
        return relative_db

    def _rebuild(self, fit: Fit, changed: list[int], budget: float) -> None:
        """Keep the spare posterior current and give it a few more sites, newest first. Swap once it has all."""
        spare = self._spare
        due = [slot for slot in changed if spare.holds(slot) or spare.lacks(slot)]
        rows_cost = self.space.size * (80 + spare.sites) / 20_000 if self._listed else 20
        cost = 4 + spare.sites**2 / 5000 + rows_cost
        quota = 2 * max(1, round(budget / cost / 2))  # two sites share one pass over the kernel rows
        if len(due) == quota and self.readings.added % 8 == 0:
            quota += 2
        while self._backlog:
            slot = self._backlog[-1]
            if spare.lacks(slot) and slot not in due:
                if len(due) == quota:
                    break
                due.append(slot)
            self._backlog.pop()
        for start in range(0, len(due), 2):
            spare.revise(due[start : start + 2])
        if not self._backlog:
            self._posterior, self._spare = spare, self._posterior
            self.fit, self._next_fit = fit, None

    def _level_origin_db(self) -> float:
        return (self._known.level_db or 0.0) if self._origin.origin_db is None else self._origin.origin_db

    def mean_and_sd(self) -> tuple[Floats, Floats]:
        """The reward of each arm of a finite space, without its noise, in dB."""
        assert isinstance(self._posterior, ArmPosterior)
        mean_db, sd_db = self._posterior.mean_and_sd(self.fit)
        return mean_db + self._level_origin_db(), sd_db

    def predict(self, arm: Arm) -> tuple[float, float]:
        """The mean and standard deviation of one arm's reward, without its noise, in dB."""
        _, level_db, amplitude_db = self.fit
        above_db, variance = self._posterior.at(self.space.encode(arm), level_db)
        return self._level_origin_db() + level_db + above_db, amplitude_db * math.sqrt(max(variance, 0.0))

    def describe(self) -> dict[str, Any]:
        """The settings in use, under the names that would fix them."""
        shape, level_db, amplitude_db = self.fit
        lengthscales = [length or None for length in self._covariance.lengthscales(shape.rungs)]
        return {
            "level_db": level_db + self._level_origin_db(),
            "amplitude_db": amplitude_db,
            "noise_db": amplitude_db * math.sqrt(shape.noise_ratio),
            "lengthscale": lengthscales if len(lengthscales) > 1 else lengthscales[0],
        }
