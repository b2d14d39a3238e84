"""Beam management in the manner of 5G NR's P1 and P2 procedures (a reconstruction)."""

import math

import numpy as np

from hil.policies.base import Context, PolicyError, RewardOrigin
from hil.policies.settings import Count
from hil.policies.spaces import MAX_ARMS, Arm, FiniteSpace, Floats, Space

PERIOD_IN_SWEEPS = 4


def _squared_distances(coordinates: Floats, index: int) -> Floats:
    distances: Floats = np.square(coordinates - coordinates[index]).sum(axis=1)
    return distances


def _sectors(space: Space, wide: int | None) -> dict[int, list[int]]:
    """Evenly spread arms that stand in for wide beams, each with the arms around it, nearest first."""
    embedding = space.embedding() if isinstance(space, FiniteSpace) else None
    if embedding is None:
        if wide is not None:
            raise PolicyError(f"'wide' needs a geometry, and on {space!r} every arm is swept", "wide")
        return {index: [] for index in range(space.size)}
    wide = min(wide or math.ceil(2 * math.sqrt(space.size)), space.size)
    coordinates = embedding.reshape(space.size, -1)
    nearest = np.full(space.size, np.inf)
    centres: list[int] = []
    while len(centres) < wide and nearest.max() > 0:
        centres.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, _squared_distances(coordinates, centres[-1]))
    # A sector is twice its share of the arms, and wider if an arm would otherwise belong to none.
    share = min(2 * (math.ceil(space.size / wide) - 1), space.size - 1)
    sectors = {}
    for centre in centres:
        distances = _squared_distances(coordinates, centre)
        members = np.flatnonzero(distances <= np.maximum(np.partition(distances, share)[share], nearest))
        sectors[centre] = [int(i) for i in members[np.argsort(distances[members])] if i != centre]
    return sectors


class Sweep:
    """Every `period` of its TTIs: probe `wide` spread arms, then the winner's neighbours, then hold the best.

    Each probe costs a TTI. Without a geometry it probes every arm.
    """

    def __init__(
        self, space: Space, seed: int = 0, period: Count | None = None, wide: Count | None = None
    ) -> None:
        self.space = space
        if ("sectors", wide) not in space.cache:
            space.cache["sectors", wide] = _sectors(space, wide)
        self._sectors: dict[int, list[int]] = space.cache["sectors", wide]
        probes = len(self._sectors) + max(map(len, self._sectors.values()))
        if period is not None and period <= probes:
            raise PolicyError(f"period must be above the {probes} TTIs that one sweep can take", "period")
        self._period = period or PERIOD_IN_SWEEPS * probes
        self._wide: list[int] = np.random.default_rng(seed).permutation(list(self._sectors)).tolist()
        self._origin = RewardOrigin()
        self._selects = 0
        self._began = 0
        self._queue: list[int] = []
        self._refined = False
        self._heard_db: dict[int, float] = {}  # each arm's first reading in this period
        self._best = self._wide[0]

    @staticmethod
    def serves(space: Space) -> bool:
        return space.size <= MAX_ARMS

    def select(self, t: int, context: Context = None) -> Arm:
        if self._selects % self._period == 0:
            if (
                self._heard_db
            ):  # else rewards take longer than a period, and the last sweep's must still count
                self._began = t
            self._queue, self._refined, self._heard_db = self._wide[::-1], False, {}
        self._selects += 1
        if not self._queue and not self._refined:
            heard = [index for index in self._wide if index in self._heard_db]
            if heard:
                around = self._sectors[max(heard, key=self._heard_db.__getitem__)]
                self._queue = [index for index in reversed(around) if index not in self._heard_db]
                self._refined = True
        return self.space.arm_at(self._queue.pop() if self._queue else self._best)

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        index = self.space.index(arm)
        reward_db = self._origin.relative(reward_db)
        if t < self._began or index in self._heard_db:
            return
        if reward_db > self._heard_db.get(self._best, -math.inf):
            if index in self._sectors:
                self._refined = False  # a late report changed the winner of the wide sweep
            self._best = index
        self._heard_db[index] = reward_db
