"""Where the UE is at any time."""

import numpy as np

from hil.drivers.arms import Floats
from hil.sims.channel.geometry import direction
from hil.sims.channel.settings import WorldSettings

_RANDOM_WAYPOINTS = 256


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
