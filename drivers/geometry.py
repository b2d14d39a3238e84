"""Array geometry. x is boresight, y left and z up, as the panel itself looks out."""

from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BeforeValidator, Field

from hil.drivers.arms import Complexes, Floats
from hil.drivers.settings import number_or_pair

SPEED_OF_LIGHT_M_S = 299_792_458.0


def _ascending(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise ValueError(f"give the lower end first: [{span[1]:g}, {span[0]:g}]")
    return span


Span: TypeAlias = Annotated[tuple[float, float], AfterValidator(_ascending)]
Millimetres: TypeAlias = Annotated[float, Field(gt=0, le=1e4)]
# Across, then down.
Pitch: TypeAlias = Annotated[tuple[Millimetres, Millimetres], BeforeValidator(number_or_pair)]


def wavelength_m(frequency_hz: float) -> float:
    """In free space."""
    return SPEED_OF_LIGHT_M_S / frequency_hz


def direction(azimuth_deg: ArrayLike, elevation_deg: ArrayLike = 0.0) -> Floats:
    """Unit vectors (..., 3). Azimuth is positive to the left, elevation upwards."""
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    level = np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=-1)


def spread(span: tuple[float, float], count: int) -> Floats:
    """`count` evenly spaced values that include both ends; a single one is the middle."""
    return np.linspace(*span, count) if count > 1 else np.array([np.mean(span)])


def panel_positions(rows: int, columns: int, across_wavelengths: float, down_wavelengths: float) -> Floats:
    """(rows * columns, 3) in wavelengths about the centre, in row order from the top left.

    Left is as seen from the front, facing the panel, so y grows along a row.
    """
    row, column = np.divmod(np.arange(rows * columns), columns)
    y = (column - (columns - 1) / 2) * across_wavelengths
    z = ((rows - 1) / 2 - row) * down_wavelengths
    return np.stack([np.zeros_like(y), y, z], axis=-1)


def plane_wave(positions: Floats, directions: Floats) -> Complexes:
    """(..., N) phase at each element of a wave from each direction. The nearer element leads."""
    return np.asarray(np.exp(2j * np.pi * (directions @ positions.T)))
