"""From rows of latitude and longitude, in degrees, to metres."""

import numpy as np

from hil.drivers.arms import Floats

_EQUATOR_RADIUS_M = 6_378_137.0  # WGS 84.
_ECCENTRICITY_SQUARED = 6.69437999014e-3


def east_north_m(degrees: Floats, origin: Floats) -> Floats:
    """On the plane that touches the Earth at the origin, which suits the size of a cell."""
    latitude_rad = np.radians(origin[:, 0])
    north_rad, east_rad = np.radians((degrees - origin + 180) % 360 - 180).T
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude_rad) ** 2
    across_m = _EQUATOR_RADIUS_M / np.sqrt(flattening)
    along_m = across_m * (1 - _ECCENTRICITY_SQUARED) / flattening
    return np.stack([east_rad * across_m * np.cos(latitude_rad), north_rad * along_m], axis=-1)
