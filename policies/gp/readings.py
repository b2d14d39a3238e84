"""The readings that a GP remembers, pooled by arm."""

import heapq
from collections.abc import Hashable

import numpy as np

from hil.policies.compiled import compiled
from hil.policies.spaces import Floats, Integers

COUNT, TOTAL, SQUARES = range(3)


@compiled("floats2 int float float")
def pool(sums: Floats, slot: int, sign: float, reward_db: float) -> bool:
    """Add a reading to its site, or take it away. Returns whether that left the site empty."""
    sums[slot, COUNT] += sign
    sums[slot, TOTAL] += sign * reward_db
    sums[slot, SQUARES] += sign * reward_db**2
    if sums[slot, COUNT] > 0:
        return False
    sums[slot, TOTAL] = sums[slot, SQUARES] = 0.0
    return True


class Readings:
    """The newest `window` readings by TTI, or all of them. Each distinct arm is a site, and has a slot.

    Pooling is exact: n readings of one arm tell a GP what their mean does with 1/n of the noise variance.
    """

    def __init__(self, window: int | None, capacity: int, coordinates: int) -> None:
        self.window = window
        self.capacity = capacity
        self.added = 0
        self.slots: dict[Hashable, int] = {}  # oldest site first
        self.points = np.zeros((capacity, coordinates), dtype=np.int64)
        self.sums = np.zeros((capacity, 3))  # COUNT, TOTAL and SQUARES by slot
        self._keys: list[Hashable] = [None] * capacity
        self._free = list(range(capacity))
        self._kept: list[tuple[int, int, int, float]] = []

    @property
    def has_forgotten(self) -> bool:
        return self.window is not None and self.added > self.window

    def add(self, t: int, key: Hashable, point: Integers | int, reward_db: float) -> list[int]:
        """Take a reading of the arm named `key`, and return the slots that changed."""
        slot = self.slots.get(key)
        if slot is None:
            slot = self._open_site(key, point)
        pool(self.sums, slot, 1.0, reward_db)
        self.added += 1
        if self.window is None:
            return [slot]
        reading = (t, self.added, slot, reward_db)
        if len(self._kept) < self.window:
            heapq.heappush(self._kept, reading)
            return [slot]
        _, _, old_slot, old_reward_db = heapq.heappushpop(self._kept, reading)
        if pool(self.sums, old_slot, -1.0, old_reward_db):
            self._close_site(old_slot)
        return [slot] if old_slot == slot else [old_slot, slot]

    def _open_site(self, key: Hashable, point: Integers | int) -> int:
        slot = self.slots[key] = heapq.heappop(self._free)
        self._keys[slot] = key
        self.points[slot] = point
        return slot

    def _close_site(self, slot: int) -> None:
        del self.slots[self._keys[slot]]
        heapq.heappush(self._free, slot)
