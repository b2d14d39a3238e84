"""Fits a surface's tiles and levels to power readings.

A reading is `|direct + sum of paths[g] * states[level of tile g]| ** 2`. Scaling the states, adding one number
to them all or mirroring everything can be undone in the other terms, so power cannot show any of the three.
The fit therefore moves the states only in ways that leave their best match to the nominal ones alone.
"""

from dataclasses import dataclass

import numpy as np

from hil.drivers.arms import Complexes, Floats, Integers

_STARTS = 12
_AGREEING_STARTS = 3
_DRAWS = 500


@dataclass(frozen=True)
class SurfaceModel:
    """Leading axes, if any, run over draws."""

    direct: Complexes
    paths: Complexes  # By tile.
    states: Complexes  # By level.

    def fields(self, levels: Integers) -> Complexes:
        """The (T,) fields at the meter under (T, tiles) levels."""
        return np.asarray(self.direct + self.states[levels] @ self.paths)


def fit_surface(
    levels: Integers, amplitudes: Floats, nominal: Complexes
) -> tuple[SurfaceModel, SurfaceModel]:
    """From (T, tiles) levels and (T,) amplitudes near 1: the best model, and draws from its uncertainty."""
    from scipy.optimize import least_squares

    tiles, random = levels.shape[1], np.random.default_rng(0)
    centred = nominal - nominal.mean()
    # How the states can change other than by scale and offset.
    shapes = np.linalg.svd(np.column_stack([np.ones(len(nominal)), nominal]))[0][:, 2:]

    def model(parameters: Floats) -> SurfaceModel:
        values = np.ascontiguousarray(parameters).view(np.complex128)
        return SurfaceModel(
            values[..., 0], values[..., 1 : tiles + 1], centred + values[..., tiles + 1 :] @ shapes.T
        )

    def misses(parameters: Floats) -> Floats:
        return np.asarray(np.abs(model(parameters).fields(levels)) - amplitudes)

    def slopes(parameters: Floats) -> Floats:
        now = model(parameters)
        of_field = np.column_stack([np.ones(len(levels)), now.states[levels], now.paths @ shapes[levels]])
        along = of_field.conj() * np.exp(1j * np.angle(now.fields(levels)))[:, None]
        return np.ascontiguousarray(along).view(np.float64)

    def start(with_direct: bool) -> Floats:
        size = amplitudes.std() / np.sqrt(tiles * np.mean(np.abs(centred) ** 2))
        paths = size * random.standard_normal(2 * tiles)
        return np.concatenate([[1.0 if with_direct else size, 0], paths, np.zeros(2 * shapes.shape[1])])

    fits = []
    for attempt in range(_STARTS):
        fits.append(least_squares(misses, start(attempt % 2 == 0), slopes, method="lm", max_nfev=100))
        best = min(fits, key=lambda fit: fit.cost)
        if sum(fit.cost < 1.01 * best.cost for fit in fits) >= _AGREEING_STARTS:
            break

    # The common phase is free too, and is pinned so that it does not pass for uncertainty.
    turning = (1j * best.x.view(np.complex128) * (np.arange(len(best.x) // 2) <= tiles)).view(np.float64)
    _, singular, directions = np.linalg.svd(np.vstack([slopes(best.x), 1e3 * turning]), full_matrices=False)
    noise = np.sqrt(2 * best.cost / (len(levels) - len(best.x)))
    spreads = noise / np.maximum(singular, 1e-9)
    return model(best.x), model(best.x + random.standard_normal((_DRAWS, len(best.x))) * spreads @ directions)
