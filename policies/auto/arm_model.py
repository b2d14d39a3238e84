"""What `auto`'s models of a finite space share: their interface, and a count of plays that await a reward."""

from typing import Protocol

import numpy as np

from hil.policies.spaces import Floats, Integers

_PENDING_DECAY = 0.98  # the share of an arm's pending plays that still counts after each other arm's reading
_FREE_PLAYS = 8  # pending plays that carry no penalty, since rewards may just be late


class PendingArms:
    """Counts each arm's plays since its last reward, which may be late or may never come."""

    def __init__(self, arms: int) -> None:
        self.plays = np.zeros(arms)

    def on_reward(self, arm: int) -> None:
        """Clear the arm's count, and let the others decay."""
        self.plays *= _PENDING_DECAY
        self.plays += 1e-30  # keeps slow denormal numbers out
        self.plays[arm] = 0

    def penalties_db(self, arms: Integers | int | slice) -> Floats:
        """Half a dB for each play beyond the free ones, which turns a model away from an arm with no rewards."""
        return np.asarray(np.maximum(self.plays[arms] - _FREE_PLAYS, 0.0) / 2)


class ArmModel(Protocol):
    """A model of the rewards of arms 0 to K - 1. `name` is what the policy's notes call it."""

    name: str

    def choose(self, t: int, pending: PendingArms) -> int:
        """The arm to play in TTI `t`."""

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        """Learn from a reading, and return the log density, per dB, that the model gave it beforehand."""
