"""What gets in the way of the line of sight."""

import numpy as np

from hil.drivers.arms import Floats
from hil.sims.channel.settings import WorldSettings

_RANDOM_BLOCKAGES = 4096  # Then the sequence starts again.
_EDGES = np.array([0.2, 0.6, 0.2])  # The shares of a blockage spent fading, blocked and recovering.


class Blockage:
    """Bodies that pass at random, and a blade that passes periodically. Where both block, the deeper counts."""

    def __init__(self, settings: WorldSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._blade_phase = rng.uniform()
        self._knots_s: Floats | None = None
        if settings.blockage_every_s:
            clear_s = rng.exponential(settings.blockage_every_s, (_RANDOM_BLOCKAGES, 1))
            blocked_s = settings.blockage_s * rng.uniform(0.5, 1.5, (_RANDOM_BLOCKAGES, 1))
            self._knots_s = np.hstack([clear_s, blocked_s * _EDGES]).cumsum()
            self._depths = np.tile([0.0, 1.0, 1.0, 0.0], _RANDOM_BLOCKAGES)

    def amplitudes(self, times_s: Floats) -> Floats:
        """(T,), 1 when clear."""
        settings = self._settings
        depth = np.zeros_like(times_s)
        if self._knots_s is not None:
            depth = np.interp(times_s % self._knots_s[-1], self._knots_s, self._depths)
        if settings.blocker_period_s:
            turn = (times_s / settings.blocker_period_s + self._blade_phase) % 1
            depth = np.maximum(depth, turn < settings.blocker_duty)
        return 10 ** (-settings.blockage_db / 20 * depth)
