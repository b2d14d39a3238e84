"""What every policy is, and the checks that they share."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from hil.policies.spaces import Arm, Floats

Context: TypeAlias = Sequence[float] | Floats | None

MAX_REWARD_DB = 1_000.0  # far beyond any real power, so a larger reward is a fault
_STEPS_PER_DB = 2.0**30


@runtime_checkable
class Policy(Protocol):
    """Chooses, then learns. Built as `cls(space, seed=seed, **settings)`.

    A policy may also have `posterior() -> (mean_db, sd_db)` over the arms, `notes() -> dict | None` for facts to
    record with a step, and a static `serves(space) -> bool`.
    """

    def select(self, t: int, context: Context = None) -> Arm:
        """The arm to apply in TTI `t`."""

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        """Learn the reward of the arm applied in TTI `t`. Calls may come late, out of order or never."""


class PolicyError(ValueError):
    """A policy cannot be built as asked. `setting` is the key at fault, as it was given, if there is one."""

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


def checked_reward(reward_db: float) -> float:
    """The reward as a float. Raises ValueError unless it is a number within ±1,000 dB."""
    try:
        if -MAX_REWARD_DB <= reward_db <= MAX_REWARD_DB:
            return float(reward_db)
    except TypeError:
        pass
    raise ValueError(f"a reward must be a finite number of dB within ±{MAX_REWARD_DB:g}, not {reward_db!r}")


class RewardOrigin:
    """Measures rewards from the first one, so that their offset cannot matter."""

    def __init__(self) -> None:
        self.origin_db: float | None = None

    def relative(self, reward_db: float) -> float:
        """The checked reward less the first one, in dB."""
        reward_db = checked_reward(reward_db)
        if self.origin_db is None:
            self.origin_db = reward_db
        # On a binary grid of 1e-9 dB the offset's rounding error is gone, and running sums are exact.
        return round((reward_db - self.origin_db) * _STEPS_PER_DB) / _STEPS_PER_DB


class NotesMixin:
    """Gives a policy `notes()`: whatever it has put in `_notes` since the last call."""

    _notes: dict[str, Any]

    def notes(self) -> dict[str, Any] | None:
        """Facts to record with this step, each given once, or None."""
        if not self._notes:
            return None
        notes, self._notes = self._notes, {}
        return notes
