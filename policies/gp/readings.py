"""The readings that a GP remembers, pooled by arm."""

import bisect
import heapq
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hil.policies.compiled import compiled
from hil.policies.spaces import Floats, Integers

COUNT, TOTAL, SQUARES = range(3)  # the columns of `sums`: readings, their sum in dB, and their sum of squares


@compiled("floats2 int float float")
def _accumulate(sums: Floats, slot: int, sign: float, reward_db: float) -> bool:
    """Add a reading to its site, or take it away. Returns whether that left the site empty."""
    sums[slot, COUNT] += sign
    sums[slot, TOTAL] += sign * reward_db
    sums[slot, SQUARES] += sign * reward_db**2
    if sums[slot, COUNT] > 0:
        return False
    sums[slot, TOTAL] = sums[slot, SQUARES] = 0.0
    return True


class PooledReadings:
    """The newest `window` readings by TTI, or all of them. Each distinct arm is a site, and has a slot.

    Pooling is exact: n readings of one arm tell a GP what their mean does with 1/n of the noise variance.
    """

    def __init__(self, window: int | None, capacity: int, coordinates: int) -> None:
        self.window = window
        self.capacity = capacity
        self.added = 0
        self.slots: dict[Hashable, int] = {}  # oldest site first
        self.points = np.zeros((capacity, coordinates), dtype=np.int64)
        self.sums = np.zeros((capacity, 3))
        self._keys: list[Hashable] = [None] * capacity
        self._free = list(range(capacity))
        self._kept: list[tuple[int, int, int, float]] = []

    @property
    def has_forgotten(self) -> bool:
        """Whether any reading has left the window."""
        return self.window is not None and self.added > self.window

    def add(self, t: int, key: Hashable, point: Integers | int, reward_db: float) -> list[int]:
        """Take a reading of the arm named `key`, and return the slots that changed."""
        slot = self._pool_in(key, point, reward_db)
        self.added += 1
        if self.window is None:
            return [slot]
        reading = (t, self.added, slot, reward_db)
        if len(self._kept) < self.window:
            heapq.heappush(self._kept, reading)
            return [slot]
        _, _, old_slot, old_reward_db = heapq.heappushpop(self._kept, reading)
        self._pool_out(old_slot, old_reward_db)
        return [slot] if old_slot == slot else [old_slot, slot]

    def _pool_in(self, key: Hashable, point: Integers | int, reward_db: float) -> int:
        slot = self.slots.get(key)
        if slot is None:
            slot = self.slots[key] = heapq.heappop(self._free)
            self._keys[slot], self.points[slot] = key, point
        _accumulate(self.sums, slot, 1.0, reward_db)
        return slot

    def _pool_out(self, slot: int, reward_db: float) -> None:
        if _accumulate(self.sums, slot, -1.0, reward_db):
            del self.slots[self._keys[slot]]
            heapq.heappush(self._free, slot)


class StoredReading(NamedTuple):
    """A reading of the arm `key`. Readings sort by TTI, and then by order of arrival."""

    t: int
    serial: int
    key: Hashable
    point: Integers | int
    reward_db: float


class ResizableReadings(PooledReadings):
    """Stores as many readings as the first window holds, and pools the newest `pooled` of them."""

    window: int

    def __init__(self, window: int, capacity: int, coordinates: int) -> None:
        super().__init__(window, capacity, coordinates)
        self.history: list[StoredReading] = []  # oldest first
        self.pooled = 0
        self._longest = window

    @property
    def has_forgotten(self) -> bool:
        return self.added > self.pooled

    def add(self, t: int, key: Hashable, point: Integers | int, reward_db: float) -> list[int]:
        self.added += 1
        reading = StoredReading(t, self.added, key, point, reward_db)
        place = bisect.bisect(self.history, reading)
        self.history.insert(place, reading)
        # A reading too late for the pool is only stored, and the pool takes in the next oldest instead.
        slot = self._pool_in(*self.history[max(place, len(self.history) - 1 - self.pooled)][2:])
        self.pooled += 1
        old_slot = self.narrow() if self.pooled > self.window else slot
        del self.history[: -self._longest]
        return [slot] if old_slot == slot else [old_slot, slot]

    def widen(self) -> int:
        """Pool one older reading, and return its slot."""
        self.pooled += 1
        return self._pool_in(*self.history[-self.pooled][2:])

    def narrow(self) -> int:
        """Take the oldest reading out of the pool, and return its slot."""
        reading = self.history[-self.pooled]
        slot = self.slots[reading.key]
        self._pool_out(slot, reading.reward_db)
        self.pooled -= 1
        return slot
