"""The world's own geometry. The drivers have theirs, so that a mistake in either shows as lost power.

x is boresight, y left and z up, as the panel itself looks out.
"""

import numpy as np
from numpy.typing import ArrayLike

from hil.drivers.arms import Complexes, Floats

_LIGHT_M_S = 299_792_458.0


def wavelength_m(frequency_hz: float) -> float:
    """In free space."""
    return _LIGHT_M_S / frequency_hz


def direction(azimuth_deg: ArrayLike, elevation_deg: ArrayLike = 0.0) -> Floats:
    """(..., 3) unit vectors, turned left by the azimuth and then up by the elevation."""
    left, up = np.radians(azimuth_deg), np.radians(elevation_deg)
    parts = np.cos(up) * np.cos(left), np.cos(up) * np.sin(left), np.sin(up)
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def plane_wave(positions: Floats, directions: Floats) -> Complexes:
    """(..., N): a point that is d wavelengths nearer to the source leads by d turns."""
    nearer_wavelengths = directions @ positions.T
    return np.asarray(np.exp(2j * np.pi * nearer_wavelengths))


def panel_positions(rows: int, columns: int, across_wavelengths: float, down_wavelengths: float) -> Floats:
    """(rows * columns, 3) about the centre, read like a page by someone who faces the panel."""
    lefts = (np.arange(columns) - (columns - 1) / 2) * across_wavelengths
    heights = (np.arange(rows)[::-1] - (rows - 1) / 2) * down_wavelengths
    return np.array([(0.0, left, height) for height in heights for left in lefts])


def pose(yaw_pitch_roll_deg: ArrayLike) -> Floats:
    """The quaternion x, y, z, w of a gimbal: yaw about z carries pitch about y, which carries roll about x."""
    halves = np.radians(yaw_pitch_roll_deg) / 2
    (cy, cp, cr), (sy, sp, sr) = np.cos(halves), np.sin(halves)
    x, y = cy * cp * sr - sy * sp * cr, cy * sp * cr + sy * cp * sr
    z, w = sy * cp * cr - cy * sp * sr, cy * cp * cr + sy * sp * sr
    return np.array([x, y, z, w])
