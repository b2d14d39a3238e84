"""`auto`: checks what comes in, and hands it to the models that suit the kind of space."""

from typing import Any, Protocol

from hil.policies.base import MAX_REWARD_DB, Context, RewardOrigin
from hil.policies.spaces import Arm, DiscreteTorus, FiniteSpace, Space

_MOST_LISTED_PATTERNS = 2_048


class Models(Protocol):
    """Rewards arrive checked, and relative to the first."""

    @property
    def leader(self) -> str:
        """The name of the model that chooses."""

    def choose(self, t: int) -> Arm: ...

    def learn(self, t: int, arm: Arm, reward_db: float) -> None: ...


def _models(space: Space, seed: int) -> Models:
    # Importing compiles, so each kind of space imports only its own.
    if isinstance(space, FiniteSpace):
        from hil.policies.auto.listed import ListedModels

        return ListedModels(space, seed)
    if isinstance(space, DiscreteTorus) and space.size <= _MOST_LISTED_PATTERNS:
        from hil.policies.auto.listed import ListedPatterns

        return ListedPatterns(space, seed)
    if isinstance(space, DiscreteTorus):
        from hil.policies.auto.surface import SurfaceModels

        return SurfaceModels(space, seed)
    from hil.policies.auto.smooth import SmoothAlone

    return SmoothAlone(space, seed)


class Auto:
    """Models the channel as a few paths, still or moving, and has no settings. It ignores context."""

    def __init__(self, space: Space, seed: int = 0) -> None:
        self.space = space
        self._models = _models(space, seed)
        self._origin = RewardOrigin()
        self._noted = ""

    def select(self, t: int, context: Context = None) -> Arm:
        return self._models.choose(t)

    def update(self, t: int, arm: Arm, reward_db: float, context: Context = None) -> None:
        arm = self.space.decode(self.space.encode(arm))
        relative_db = self._origin.relative(reward_db)
        self._models.learn(t, arm, min(max(relative_db, -MAX_REWARD_DB), MAX_REWARD_DB))

    def notes(self) -> dict[str, Any] | None:
        """The model that chooses, once after each change."""
        if self._models.leader == self._noted:
            return None
        self._noted = self._models.leader
        return {"model": self._noted}
