"""Codebook bandits that forget (Garivier and Moulines 2011), with their scale learned as in `ucb1`."""

import heapq
import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from hil.policies.bandits import CodebookBandit
from hil.policies.base import Context
from hil.policies.settings import Discount, Exploration, SpreadDb
from hil.policies.spaces import Arm, Floats, Space

SlidingWindow = Annotated[int, Field(ge=2, le=1_000_000)] | Literal["auto"]

_LARGEST_ERROR = 1e6


class SlidingUcb(CodebookBandit):
    """UCB on the newest `window` readings. An arm with none among them is tried again first."""

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        window: SlidingWindow = "auto",
        exploration: Exploration = 0.7,
        noise_db: SpreadDb | None = None,
    ) -> None:
        super().__init__(space, seed, exploration, noise_db)
        self.window = max(10 * space.size, 100) if window == "auto" else window
        self._kept: list[tuple[int, int, int, float]] = []

    def _deviations(self) -> float:
        return math.sqrt(2 * math.log(len(self._kept) + 1))

    def learn(self, t: int, index: int, reward_db: float) -> None:
        super().learn(t, index, reward_db)
        heapq.heappush(self._kept, (t, self._readings, index, reward_db))
        if len(self._kept) <= self.window:
            return
        _, _, index, old_db = heapq.heappop(self._kept)
        count = self._counts[index] = self._counts[index] - 1
        if count:
            self._means_db[index] += (self._means_db[index] - old_db) / count
            self._errors[index] = count**-0.5
        else:
            self._untried[index] = None
            self._untried.move_to_end(index, last=False)


class DiscountedUcb(CodebookBandit):
    """UCB in which each reading's weight is multiplied by `discount` for every one that comes after it."""

    def __init__(
        self,
        space: Space,
        seed: int = 0,
        discount: Discount | Literal["auto"] = "auto",
        exploration: Exploration = 0.25,
        noise_db: SpreadDb | None = None,
    ) -> None:
        super().__init__(space, seed, exploration, noise_db)
        self.discount = 1 - 1 / max(2 * space.size, 30) if discount == "auto" else discount
        # Tries count too, or a stale arm would be played again and again while its reward is on the way.
        self._tries = np.full(space.size, _LARGEST_ERROR**-2)

    def _standard_errors(self) -> Floats:
        errors: Floats = np.minimum(self._errors, 1 / np.sqrt(self._tries))
        return errors

    def select(self, t: int, context: Context = None) -> Arm:
        arm = super().select(t)
        self._tries[self.space.index(arm)] += 1
        return arm

    def _deviations(self) -> float:
        total_weight = (1 - self.discount**self._readings) / (1 - self.discount)
        return math.sqrt(2 * math.log(total_weight + 1))

    def learn(self, t: int, index: int, reward_db: float) -> None:
        self._errors *= self.discount**-0.5
        np.minimum(self._errors, _LARGEST_ERROR, out=self._errors)
        self._tries = np.maximum(self._tries * self.discount, _LARGEST_ERROR**-2)
        if self._counts[index]:
            self._counts[index] = self._errors.item(index) ** -2
        super().learn(t, index, reward_db)
