"""The UE of the clustered channel: where it is at any time, and what blocks its line of sight."""

import numpy as np

from hil.drivers.arms import Floats
from hil.sims.channel.geometry import direction
from hil.sims.channel.protocol import RandomStreams
from hil.sims.channel.settings import WorldSettings

_RANDOM_WAYPOINTS = 256
_RANDOM_BLOCKAGES = 4096  # Then the sequence starts again.
_EDGES = np.array([0.2, 0.6, 0.2])  # The shares of a blockage spent fading, blocked and recovering.


class UeModel:
    """What all links of one UE share. `slant_rad` is its antenna's roll from vertical."""

    def __init__(self, settings: WorldSettings, streams: RandomStreams) -> None:
        self.route = Route(settings, streams.stream("route"))
        self.blockage = Blockage(settings, streams.stream("blockage"))
        self.slant_rad = np.radians(streams.stream("slant").uniform(*settings.slant_deg))


class Route:
    """Straight legs at a steady speed, for ever: round and round if the route closes, or else there and back."""

    def __init__(self, settings: WorldSettings, rng: np.random.Generator) -> None:
        points_m = np.array(settings.route_m) if settings.route_m else _random_walk(settings, rng)
        if (points_m[0] != points_m[-1]).any():
            points_m = np.concatenate([points_m, points_m[-2::-1]])
        legs_m = np.linalg.norm(np.diff(points_m, axis=0), axis=1)
        self.start_m: Floats = points_m[0]
        self._axes_m = points_m.T.copy()
        self._walked_m = np.concatenate([[0.0], legs_m.cumsum()])
        self._speed_m_s = settings.speed_kmh / 3.6

    def positions_m(self, times_s: Floats) -> Floats:
        """(T, 3), from the panel."""
        along_m = times_s * self._speed_m_s % (self._walked_m[-1] or 1.0)
        return np.stack([np.interp(along_m, self._walked_m, axis) for axis in self._axes_m], axis=-1)


def _random_walk(settings: WorldSettings, rng: np.random.Generator) -> Floats:
    """Level waypoints in the sector. It is convex, so the legs between them stay in it too."""
    start = direction(rng.uniform(*settings.azimuth_deg), rng.uniform(*settings.elevation_deg))
    ranges = np.hypot(*start[:2]) * rng.uniform(0.7, 1.3, (_RANDOM_WAYPOINTS, 1))
    waypoints = ranges * direction(rng.uniform(*settings.sector_deg, _RANDOM_WAYPOINTS))
    waypoints[:, 2] = start[2]
    return settings.distance_m * np.vstack([start, waypoints])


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
