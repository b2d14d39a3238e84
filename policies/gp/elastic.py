"""A GP whose window can change length, or be emptied, in mid-run. It keeps the settings that it has learned."""

import bisect
from collections.abc import Hashable
from typing import NamedTuple

from hil.policies.gp.model import GaussianProcess
from hil.policies.gp.readings import Readings, pool
from hil.policies.spaces import Arm, Integers

_AT_ONCE = 26  # readings that one step can afford to build a posterior from


class Reading(NamedTuple):
    t: int
    serial: int
    key: Hashable
    point: Integers | int
    reward_db: float


class ElasticReadings(Readings):
    """Stores as many readings as the first window holds, and pools the newest `pooled` of them."""

    window: int

    def __init__(self, window: int, capacity: int, coordinates: int) -> None:
        super().__init__(window, capacity, coordinates)
        self.history: list[Reading] = []  # oldest first
        self.pooled = 0
        self._longest = window

    @property
    def has_forgotten(self) -> bool:
        return self.added > self.pooled

    def add(self, t: int, key: Hashable, point: Integers | int, reward_db: float) -> list[int]:
        self.added += 1
        reading = Reading(t, self.added, key, point, reward_db)
        place = bisect.bisect(self.history, reading)
        self.history.insert(place, reading)
        # A reading too late for the pool is only stored, and the pool takes in the next oldest instead.
        slot = self._enter(self.history[max(place, len(self.history) - 1 - self.pooled)])
        old_slot = self.narrow() if self.pooled > self.window else slot
        del self.history[: -self._longest]
        return [slot] if old_slot == slot else [old_slot, slot]

    def _enter(self, reading: Reading) -> int:
        slot = self.slots.get(reading.key)
        if slot is None:
            slot = self._open_site(reading.key, reading.point)
        pool(self.sums, slot, 1.0, reading.reward_db)
        self.pooled += 1
        return slot

    def widen(self) -> int:
        """Pool one older reading, and return its slot."""
        return self._enter(self.history[-self.pooled - 1])

    def narrow(self) -> int:
        """Take the oldest reading out of the pool, and return its slot."""
        reading = self.history[-self.pooled]
        slot = self.slots[reading.key]
        if pool(self.sums, slot, -1.0, reading.reward_db):
            self._close_site(slot)
        self.pooled -= 1
        return slot


class ElasticGp(GaussianProcess):
    """Moves to a new window over a few steps, so that no step is slow. It is always exact for what is pooled."""

    _readings_type = ElasticReadings
    readings: ElasticReadings

    def observe(self, t: int, arm: Arm, reward_db: float) -> None:
        super().observe(t, arm, reward_db)
        readings = self.readings
        for _ in range(2 if self._listed else 1):
            lacking = min(readings.window, len(readings.history)) - readings.pooled
            if not lacking:
                break
            move = readings.widen if lacking > 0 else readings.narrow
            changed = sorted({move() for _ in range(min(abs(lacking), 2))})
            self._posterior.revise(changed)
            if self._next_fit and (
                due := [s for s in changed if self._spare.holds(s) or self._spare.lacks(s)]
            ):
                self._spare.revise(due)

    def resize(self, window: int) -> None:
        """Head for a window that is no longer than the first."""
        self.readings.window = window
        if self.readings.pooled - window > max(window - _AT_ONCE, _AT_ONCE):  # regrowing is the shorter way
            self._start_from(min(window, _AT_ONCE))

    def forget(self, keep: int) -> None:
        """Drop all but the newest `keep` readings for good."""
        self._start_from(keep)
        del self.readings.history[: len(self.readings.history) - self.readings.pooled]

    def _start_from(self, newest: int) -> None:
        while self.readings.pooled > newest:
            self.readings.narrow()
        self.fit, self._next_fit = self._next_fit or self.fit, None
        self._posterior.reset(self.fit.shape)
        slots = list(self.readings.slots.values())
        for start in range(0, len(slots), 2):
            self._posterior.revise(slots[start : start + 2])
