"""Tries whose reward has not come, and may never."""

import numpy as np

from hil.policies.spaces import Floats, Integers

_KEPT = 0.98  # the share of an arm's tries that still counts after each reading of another
_FREE_TRIES = 8


class Unanswered:
    def __init__(self, arms: int) -> None:
        self._tries = np.zeros(arms)

    def tried(self, arm: int) -> None:
        self._tries[arm] += 1

    def heard(self, arm: int) -> None:
        self._tries *= _KEPT
        self._tries += 1e-30  # keeps slow denormal numbers out
        self._tries[arm] = 0

    def awaited(self) -> Integers:
        """Some of the arms whose rewards are probably on their way."""
        return np.flatnonzero(self._tries > 0.8)[:16]

    def handicaps_db(self, arms: Integers | int | slice) -> Floats:
        """What turns a model away from an arm that never answers."""
        return np.asarray(np.maximum(self._tries[arms] - _FREE_TRIES, 0.0) / 2)
