"""Features of arms, and a scale for context whose units are unknown."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from hil.policies.base import Context, PolicyError
from hil.policies.gp.covariance import FiniteKernel
from hil.policies.spaces import Codebook, FiniteSpace, Floats, Space

Features = Annotated[int, Field(ge=2, le=512)]

MAX_CODEBOOK, MAX_CONTEXT = 256, 16  # arms, and numbers in a context: each adds features, and so cost
_LANDMARKS = 512  # arms whose Gram matrix is decomposed
_UNEXPLAINED = 1e-3  # the share of the kernel's variance that the features may leave out
_RESCALE_RATIO, _CLOSE_RATIO = 2.0, 1.25  # changes in a context's spread that are worth a refit


def has_features(space: Space) -> bool:
    """Whether `spectral_features` can describe the space's arms."""
    return space.size <= MAX_CODEBOOK if isinstance(space, Codebook) else isinstance(space, FiniteSpace)


def spectral_features(space: FiniteSpace, most: int, lengthscale: float | None) -> Floats:
    """A row for each arm, of mean square length 1: the leading eigenvectors of the space's Matérn kernel.

    They come from up to 512 of the arms, by Nyström's method. A codebook has one feature for each arm.
    """
    if isinstance(space, Codebook):
        if lengthscale is not None:
            raise PolicyError(f"{space!r} has no geometry, so it has no lengthscale", "lengthscale")
        return np.eye(space.size)
    return space.cached(("features", most, lengthscale), lambda: _nystrom(space, most, lengthscale))


def _nystrom(space: FiniteSpace, most: int, lengthscale: float | None) -> Floats:
    kernel = FiniteKernel(space, 2.5, lengthscale, alone=True, kernel="intrinsic")
    landmarks = np.sort(np.random.default_rng(0).permutation(space.size)[:_LANDMARKS])
    gram = np.ones((len(landmarks), len(landmarks)))
    kernel.scale_gram(kernel.first_id, landmarks[:, None], slice(0, 1), gram)
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(gram, UPLO="L"))
    count = min(most, 1 + int(np.searchsorted(values.cumsum(), (1 - _UNEXPLAINED) * len(values))))
    mixes, features = vectors[:, :count] / np.sqrt(values[:count]), np.zeros((space.size, count))
    for start in range(0, len(landmarks), 64):
        rows = np.empty((len(landmarks[start : start + 64]), space.size))
        for arm, row in zip(landmarks[start:].tolist(), rows, strict=False):
            kernel.fill_row(kernel.first_id, arm, row)
        features += rows.T @ mixes[start : start + 64]
    return features * math.sqrt(space.size / np.square(features).sum())


class ContextScale:
    """Standardises each number of a context by its mean and spread so far.

    The scale in use moves only when it is well out, since a model must then be refitted.
    """

    def __init__(self) -> None:
        self.size = self._count = 0
        self._mean = self._squares = self._centre = self._spread = np.zeros(0)

    def checked(self, context: Context) -> Floats | None:
        """A copy, or None for a context that is absent, empty or not finite, as a position without a fix is."""
        values = np.array([] if context is None else context, dtype=np.float64).ravel()
        if not len(values) or not np.abs(values).max() < 1e100:
            return None
        if len(values) > MAX_CONTEXT:
            raise ValueError(f"a context can have up to {MAX_CONTEXT} numbers, not {len(values)}")
        if self.size not in (0, len(values)):
            raise ValueError(f"the context had {self.size} numbers, and now has {len(values)}")
        return values

    def observe(self, values: Floats) -> bool:
        """Take in one context, and return whether the scale in use moved."""
        if not self.size:
            self.size, self._mean = len(values), values
            self._squares = self._spread = self._centre = np.zeros_like(values)
        self._count += 1
        step = values - self._mean
        self._mean = self._mean + step / self._count
        self._squares = self._squares + step * (values - self._mean)
        spread = np.sqrt(self._squares / self._count)
        # Stricter at each doubling of the count, so that it ends up close.
        ratio = _RESCALE_RATIO if self._count.bit_count() > 1 else _CLOSE_RATIO
        stretched = np.maximum(spread, self._spread) > ratio * np.minimum(spread, self._spread)
        if self._count > 1 and not stretched.any():
            return False
        self._centre, self._spread = self._mean, spread
        return True

    def standardised(self, values: Floats) -> Floats:
        """The values in standard deviations from their mean. A number that has never varied gives 0."""
        scaled: Floats = (values - self._centre) / np.where(self._spread > 0, self._spread, np.inf)
        return scaled
