"""Restarting GP-UCB (Zhou and Shroff 2021), with a period that a second bandit may tune (Cheung et al. 2019)."""

import math
from typing import Annotated, Any, Literal, Unpack

import numpy as np
from pydantic import Field

from hil.policies.base import Context, checked_reward
from hil.policies.gp.covariance import Covariance, KernelName
from hil.policies.gp.elastic import ElasticGp
from hil.policies.gp.learner import Known
from hil.policies.gp.ucb import MAX_WINDOW, GpSettings, GpUcb, Schedule, default_window
from hil.policies.spaces import Arm, FiniteSpace, Floats, Space

FINITE_PERIODS = (50, 100, 200, 400)
SEARCHED_PERIODS = (200, 400, 800)


class PeriodBandit:
    """Exp3 over restart periods. Each is played for one block, as long as the longest."""

    def __init__(self, periods: tuple[int, ...], seed: int) -> None:
        self.periods = periods
        self._rng = np.random.default_rng([seed, 1])
        self._gains = np.zeros(len(periods))
        self._blocks = 0
        self._usual_db = 0.0
        self._choice = len(periods) - 1  # the first block also has the GP's settings to learn

    def chances(self) -> Floats:
        count = len(self.periods)
        gamma = min(1.0, math.sqrt(count * math.log(count) / ((math.e - 1) * max(self._blocks, 1))))
        weights = np.exp(gamma / count * (self._gains - self._gains.max()))
        chances: Floats = (1 - gamma) * weights / weights.sum() + gamma / count
        return chances

    @property
    def period(self) -> int:
        return self.periods[self._choice]

    def end_block(self, mean_db: float, spread_db: float) -> None:
        """Credit the period with the block's mean against earlier blocks', on a scale of 1, and draw the next."""
        if self._blocks:
            gain = min(max((mean_db - self._usual_db) / spread_db, -0.5), 0.5)
            self._gains[self._choice] += gain / self.chances()[self._choice]
        self._blocks += 1
        self._usual_db += (mean_db - self._usual_db) / min(self._blocks, 4)
        self._choice = int(self._rng.choice(len(self.periods), p=self.chances()))


class RestartGpUcb(GpUcb):
    """Drops all readings after every `period` of them, and keeps the settings that it has learned.

    With `period="auto"` and `kernel="euclidean"` it is a reconstruction of REMARKABLE (Alemdar et al. 2025),
    without the interference constraint.
    """

    gp: ElasticGp

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        period: Annotated[int, Field(ge=2, le=MAX_WINDOW)] | Literal["auto"] = "auto",
        kernel: KernelName = "intrinsic",
        **shared: Unpack[GpSettings],
    ) -> None:
        tuned = FINITE_PERIODS if isinstance(space, FiniteSpace) else SEARCHED_PERIODS
        self._tuner = PeriodBandit(tuned if period == "auto" else (period,), seed)
        self._block = self._tuner.period
        self.kernel = kernel
        super().__init__(space, seed, min(self._block, default_window(space) or self._block), **shared)
        self._longest = self.gp.readings.window
        self._heard, self._total_db = 0, 0.0
        self._latest_t = self._restart_t = -1
        self._news: dict[str, Any] = {}

    def _model(self, seed: int, covariance: Covariance, known: Known) -> ElasticGp:
        return ElasticGp(self.space, seed, covariance, self.window, known)

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        if t < self._restart_t:
            self.space.encode(arm)
            checked_reward(reward_db)
            return
        self.gp.observe(t, arm, reward_db)
        self._latest_t = max(t, self._latest_t)
        self._heard += 1
        self._total_db += reward_db
        if self._heard % self._tuner.period:
            return
        if self._heard == self._block:
            self._tuner.end_block(self._total_db / self._heard, self.gp.fit.amplitude_db)
            self._heard, self._total_db = 0, 0.0
        self._restart_t, self.window = self._latest_t, min(self._tuner.period, self._longest)
        self.gp.forget(keep=0)
        self.gp.resize(self.window)
        self._schedule = Schedule(self.space, self.window)
        self._news = {"reset": "period", "period": self._tuner.period}

    def notes(self) -> dict[str, Any] | None:
        """Each restart with the period that it begins, and new settings."""
        news, self._news = self._news, {}
        return news | (super().notes() or {}) or None
