"""What both meters do with samples."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hil.drivers.arms import Complexes

Samples: TypeAlias = NDArray[np.complexfloating[Any, Any]]

LEAST_NOISE = 1e-15  # Far below any converter's noise. It keeps the decibels of silence finite.
_BLOCK = 64


def decibels(power: float) -> float:
    """Of a power, not of an amplitude."""
    return 10 * math.log10(power)


def mixer(cycles_per_sample: float, count: int) -> Complexes:
    """The oscillator that brings a frequency down to zero, from far fewer exponentials than samples."""
    step = -2j * np.pi * cycles_per_sample
    blocks = np.exp(step * np.arange(0, count, _BLOCK))
    return np.outer(blocks, np.exp(step * np.arange(_BLOCK))).ravel()[:count]
