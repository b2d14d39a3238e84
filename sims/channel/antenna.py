"""How the elements of a panel respond to a plane wave: their pattern, polarisation and phase."""

import numpy as np

from hil.drivers.arms import Complexes, Floats
from hil.sims.channel.geometry import plane_wave
from hil.sims.channel.settings import WorldSettings

UNTURNED: Floats = np.array([[0.0, 0.0, 0.0, 1.0]])
_BEAMWIDTH_RAD = np.radians(65)
_FRONT_TO_BACK_DB = 30


def pattern_amplitudes(settings: WorldSettings, directions: Floats) -> Floats:
    """3GPP TR 38.901 table 7.3-1, scaled to 1 at boresight, for (..., 3) directions in the panel's frame."""
    if settings.element_pattern == "isotropic":
        return np.ones(directions.shape[:-1])
    azimuth, elevation = angles_rad(directions)
    loss_db = np.minimum(12 * (azimuth**2 + elevation**2) / _BEAMWIDTH_RAD**2, _FRONT_TO_BACK_DB)
    return np.asarray(10 ** (-loss_db / 20))


def angles_rad(directions: Floats) -> tuple[Floats, Floats]:
    """Azimuth and elevation of (..., 3) vectors."""
    x, y, z = directions[..., 0], directions[..., 1], directions[..., 2]
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def wave_fields(directions: Floats, slant_rad: float, leak: Complexes | float = 0.0) -> Complexes:
    """(..., 3) unit electric fields: slanted from vertical as a roll would, with `leak` at right angles."""
    azimuth, _ = angles_rad(directions)
    level = np.stack([np.sin(azimuth), -np.cos(azimuth), np.zeros_like(azimuth)], axis=-1)
    upright = np.cross(level, directions)
    cos, sin, leaked = np.cos(slant_rad), np.sin(slant_rad), np.asarray(leak)[..., None]
    fields = (cos - leaked * sin) * upright + (sin + leaked * cos) * level
    return np.asarray(fields / np.sqrt(1 + np.abs(leaked) ** 2), dtype=complex)


class Panel:
    """Vertically polarised elements at (N, 3) `positions` in wavelengths, in each of (O, 4) `poses` x, y, z, w."""

    def __init__(self, settings: WorldSettings, positions: Floats, poses: Floats) -> None:
        self.settings, self.positions = settings, positions
        unit = poses / np.linalg.norm(poses, axis=-1, keepdims=True)
        skew = np.cross(np.eye(3), unit[:, None, :3])
        # (O, 3, 3), whose columns are the panel's axes in the room.
        self.rotations: Floats = np.eye(3) + 2 * unit[:, 3, None, None] * skew + 2 * skew @ skew

    def response(self, directions: Floats, fields: Complexes) -> Complexes:
        """(P, O, N) for P waves, given in the room's frame."""
        local = (directions @ self.rotations).swapaxes(0, 1)
        gains = pattern_amplitudes(self.settings, local).astype(complex)
        if self.settings.polarisation == "linear":
            across = np.maximum(np.hypot(local[..., 0], local[..., 1]), 1e-9)
            gains *= fields @ self.rotations[:, :, 2].T / across
        waves = plane_wave(self.positions, local.reshape(-1, 3))
        return np.asarray(gains[..., None] * waves.reshape(*gains.shape, len(self.positions)))
