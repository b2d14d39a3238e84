"""What a device can be set to, as plain data. The bench turns each into the policy's space."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Complexes: TypeAlias = NDArray[np.complex128]
Integers: TypeAlias = NDArray[np.int64]

# An index, or one level for each element of a `Cells`.
Arm: TypeAlias = int | Integers

MAX_ARMS = 65_536
MAX_CELLS = 16_384


@dataclass(frozen=True)
class Directions:
    """Beams: (K, 3) unit vectors. Arm k nominally receives `weights[k] @ h`."""

    points: Floats
    weights: Complexes | None = None


@dataclass(frozen=True)
class Phases:
    """Phase combinations: (K, n) angles in radians."""

    points: Floats
    weights: Complexes | None = None


@dataclass(frozen=True)
class Orientations:
    """Poses: (K, 4) quaternions x, y, z, w."""

    points: Floats


@dataclass(frozen=True)
class Indexed:
    """Arms with no known geometry."""

    size: int


@dataclass(frozen=True)
class Cells:
    """A level for each element; (M, 3) `positions` in wavelengths, and each level's complex reflection."""

    elements: int
    levels: int
    positions: Floats | None = None
    states: Complexes | None = None


ArmSet: TypeAlias = Directions | Phases | Orientations | Indexed | Cells
