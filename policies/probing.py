"""Surface methods that probe at random, solve once for the best configuration, and hold it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hil.policies.base import Context, PolicyError
from hil.policies.settings import Count
from hil.policies.spaces import Arm, Complexes, DiscreteTorus, Floats, Integers, Space
from hil.policies.surfaces import SurfacePolicy

MAX_PROBED_CELLS = 2**23  # probes times cells
MAX_RETRIEVED_CELLS = 1_024
_PROJECTIONS = 150
_COMMON_PHASES = 64


class _ProbeThenHold(SurfacePolicy, ABC):
    """Solves when `probes` rewards have come. With a `period` of its own TTIs, it then starts again."""

    def __init__(
        self, space: DiscreteTorus, seed: int = 0, probes: Count | None = None, period: Count | None = None
    ) -> None:
        super().__init__(space, seed)
        most = MAX_PROBED_CELLS // space.elements
        self._probes, self._period = probes or min(self._usual_probes(), most), period
        if self._probes > most:
            raise PolicyError(f"on {space!r} probes must be {most:,} or less, to bound memory", "probes")
        if period is not None and period <= self._probes:
            raise PolicyError(f"period must be above the {self._probes} probes", "period")
        self._heard: list[tuple[Integers, float]] = []
        self._held: Integers | None = None
        self._selects = self._began_t = 0
        self._news: dict[str, Any] | None = None

    @abstractmethod
    def _usual_probes(self) -> int: ...

    @abstractmethod
    def _solve(self, probes: Integers, powers: Floats) -> Integers:
        """The best levels, from a row of levels for each probe and its linear power."""

    def select(self, t: int, context: Context = None) -> Arm:
        if self._held is not None and self._period and self._selects >= self._period:
            self._held, self._selects, self._began_t = None, 0, t
        self._selects += 1
        return self._random_levels() if self._held is None else self._held.copy()

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        reading = self.space.encode(arm), self._origin.relative(reward_db)
        if self._held is not None or t < self._began_t:
            return
        self._heard.append(reading)
        if len(self._heard) == self._probes:
            probes, rewards_db = map(np.array, zip(*self._heard, strict=True))
            self._held = self._solve(probes, 10 ** ((rewards_db - rewards_db.max()) / 10))
            self._heard, self._news = [], {"solved_from_probes": self._probes}

    def notes(self) -> dict[str, Any] | None:
        news, self._news = self._news, None
        return news


class ConditionalSampleMean(_ProbeThenHold):
    """CSM (Ren et al. 2021): each cell takes the level under which the mean linear power was highest.

    It needs a direct path, which gives the cells a common phase to agree on.
    """

    def _usual_probes(self) -> int:
        return max(4 * self.space.elements, 16 * self.space.levels)

    def _solve(self, probes: Integers, powers: Floats) -> Integers:
        size = self.space.elements * self.space.levels
        places = (probes + self._cells * self.space.levels).ravel()
        totals = np.bincount(places, np.repeat(powers, self.space.elements), size)
        means = totals / np.maximum(np.bincount(places, minlength=size), 1)
        best: Integers = means.reshape(self.space.elements, -1).argmax(axis=1)
        return best


class PhaseRetrieval(_ProbeThenHold):
    """Fits `power = |direct + cells . states|^2` by alternating projections from a spectral start; narrowband.

    A reconstruction in the spirit of Sun et al. 2024. It trusts the space's `states`.
    """

    @staticmethod
    def serves(space: Space) -> bool:
        return isinstance(space, DiscreteTorus) and space.elements <= MAX_RETRIEVED_CELLS

    def _usual_probes(self) -> int:
        # A 1-bit probe weighs the paths by real numbers alone, and tells less.
        return (6 if self.space.levels == 2 else 3) * self.space.elements + 32

    def _solve(self, probes: Integers, powers: Floats) -> Integers:
        # What all states share is part of the direct path.
        states = self.space.states - self.space.states.mean()
        states = states / (states.std() or 1.0)
        paths = _retrieve(np.c_[np.ones(len(probes)), states[probes]], powers)
        reflections = paths[1:, None] * states
        turns = np.exp(2j * np.pi * np.arange(_COMMON_PHASES) / _COMMON_PHASES)
        aligned: list[Integers] = [(reflections / turn).real.argmax(axis=1) for turn in turns]
        return max(aligned, key=lambda levels: abs(paths[0] + paths[1:] @ states[levels]))


def _retrieve(design: Complexes, powers: Floats) -> Complexes:
    """The paths for which `|design @ paths|^2` is nearest the powers, up to a common phase."""
    weights = 1 - powers.mean() / np.maximum(powers, powers.mean() / 2)
    adjoint = design.conj().T
    vectors = np.linalg.eigh((adjoint * weights) @ design)[1]
    inverse = np.linalg.solve(adjoint @ design + 1e-6 * np.eye(len(adjoint)), adjoint)
    # With 1-bit cells the design is real, and the paths' two parts lie in two eigenvectors.
    paths = vectors[:, -1:] + vectors[:, -2:-1] * [0.01j, 0.7j]
    amplitudes = np.sqrt(powers)[:, None]
    for _ in range(_PROJECTIONS):
        fields = design @ paths
        paths = inverse @ (amplitudes * fields / np.maximum(np.abs(fields), 1e-300))
    best: Complexes = paths[:, np.square(np.abs(design @ paths) - amplitudes).sum(axis=0).argmin()]
    return best
