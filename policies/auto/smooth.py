"""The intrinsic GP, which assumes only that near arms are alike. It guards against wrong physics."""

from hil.policies.auto.contest import log_density
from hil.policies.auto.unanswered import Unanswered
from hil.policies.gp.ucb import GpUcb
from hil.policies.spaces import Arm, Space

_HANDICAP = 0.07  # nats a reading: where it predicts only as well as a lobe does, it chooses worse


class Smooth:
    name = "smooth"

    def __init__(self, space: Space, seed: int) -> None:
        self._policy = GpUcb(space, seed, window=16, exploration=1.5)

    def choose(self, t: int, unanswered: Unanswered) -> int:
        return int(self._policy.select(t))  # it keeps its own count of unanswered tries

    def learn(self, t: int, arm: int, reward_db: float) -> float:
        gp = self._policy.gp
        mean_db, sd_db = gp.predict(arm)
        variance = sd_db**2 + gp.fit.amplitude_db**2 * gp.fit.shape.noise_ratio
        gp.observe(t, arm, reward_db)
        return log_density(reward_db - mean_db, variance) - _HANDICAP


class SmoothAlone:
    """For a product, whose arms none of the physical models describes."""

    leader = Smooth.name

    def __init__(self, space: Space, seed: int) -> None:
        self._policy = GpUcb(space, seed)

    def choose(self, t: int) -> Arm:
        return self._policy.select(t)

    def learn(self, t: int, arm: Arm, reward_db: float) -> None:
        self._policy.update(t, arm, reward_db)
