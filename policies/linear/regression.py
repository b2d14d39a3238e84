"""Discounted ridge regressions. Each feature is one of an arm's own times a multiplier from the context."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from hil.policies.spaces import Floats, Integers


class RidgeSpec(NamedTuple):
    """The features and settings of `weights = (Z' D Z + noise_ratio I)^-1 Z' D y`, where D holds the discounts."""

    arms: Floats  # a row of its own features for each arm
    columns: Integers  # the arm's feature that each feature is a multiple of
    noise_ratio: float  # the regulariser, which is discounted along with the readings
    discount: float
    tau: int  # readings after which the regulariser is restored


def _weighted(discount: float, rewards_db: Floats) -> tuple[Floats, Floats]:
    """For readings from the oldest on: the roots of their weights, and those times each reward and 1."""
    roots: Floats = np.sqrt(discount) ** np.arange(len(rewards_db))[::-1, None]
    return roots, roots * np.c_[rewards_db, np.ones(len(rewards_db))]


def _scale_and_add(matrix: Floats, scale: float, gain: float, vector: Floats) -> Floats:
    """`scale * matrix + gain * vector vector'`, in one pass and in place."""
    result: Floats = blas.dgemm(gain, vector[:, None], vector[None], scale, matrix, overwrite_c=1)
    return result


class JointRidge:
    """One regression for all arms, by recursive least squares. It starts from a batch of readings."""

    def __init__(self, spec: RidgeSpec, indices: Integers, multipliers: Floats, rewards_db: Floats) -> None:
        self._spec = spec
        roots, targets = _weighted(spec.discount, rewards_db)
        rows = spec.arms[indices][:, spec.columns] * multipliers * roots
        self._precision = np.asfortranarray(rows.T @ rows)
        self._sums = targets.T @ rows
        self._correct()

    def _correct(self) -> None:
        regularised = self._precision.copy(order="F")
        regularised.flat[:: len(regularised) + 1] += self._spec.noise_ratio
        root, _ = lapack.dtrtri(lapack.dpotrf(regularised, lower=1, overwrite_a=1)[0], lower=1, overwrite_c=1)
        self._inverse: Floats = blas.dtrmm(1.0, root, root, lower=1, trans_a=1)
        self.uncorrected = 0

    def add(self, index: int, multipliers: Floats, reward_db: float) -> None:
        """Discount the earlier readings, and add one of arm `index`."""
        arms, columns, _, discount, tau = self._spec
        z = arms[index, columns] * multipliers
        self._sums = discount * self._sums + np.outer([reward_db, 1.0], z)
        self._precision = _scale_and_add(self._precision, discount, 1.0, z)
        self.uncorrected += 1
        if self.uncorrected == tau:
            self._correct()
        else:
            u = self._inverse @ z
            self._inverse = _scale_and_add(self._inverse, 1 / discount, -1 / (discount + z @ u) / discount, u)

    def predict(self, multipliers: Floats, level_db: float) -> tuple[Floats, Floats]:
        """Every arm's mean above the level, and its variance as a share of the prior's."""
        arms, columns, noise_ratio, _, _ = self._spec
        inverse = self._inverse
        weights = inverse @ (self._sums[0] - level_db * self._sums[1])
        if len(columns) > arms.shape[1]:  # folding in the context first leaves few features
            fold = np.zeros((len(columns), arms.shape[1]))
            fold[np.arange(len(columns)), columns] = multipliers
            weights, inverse = weights @ fold, fold.T @ inverse @ fold
        return arms @ weights, noise_ratio * np.einsum("kr,kr->k", arms @ inverse, arms)


class SeparateRidges:
    """What `JointRidge` gives where `arms` is the identity, at a cost that is linear in their number.

    Each arm's precision is kept as eigenvalues and eigenvectors, so that a discount only scales the former.
    """

    def __init__(self, spec: RidgeSpec, indices: Integers, multipliers: Floats, rewards_db: Floats) -> None:
        self._spec = spec
        # A row for each arm of the places of its features, and a mask for where an arm has fewer than others.
        counts = np.bincount(spec.columns)
        self._has = np.arange(counts.max()) < counts[:, None]
        self._places = np.zeros(self._has.shape, dtype=np.int64)
        self._places[self._has] = np.argsort(spec.columns, kind="stable")

        roots, targets = _weighted(spec.discount, rewards_db)
        rows = np.take_along_axis(multipliers, self._places[indices], axis=1) * self._has[indices] * roots
        owned = [indices == arm for arm in range(len(counts))]
        self._values, self._vectors = np.linalg.eigh([rows[own].T @ rows[own] for own in owned])
        self._sums = np.stack([targets[own].T @ rows[own] for own in owned], axis=1)
        self.uncorrected = 0

    def add(self, index: int, multipliers: Floats, reward_db: float) -> None:
        """Discount the earlier readings, and add one of arm `index`."""
        z, vectors = multipliers[self._places[index]] * self._has[index], self._vectors[index]
        self._sums *= self._spec.discount
        self._sums[:, index] += np.outer([reward_db, 1.0], z)
        self._values *= self._spec.discount
        precision = (vectors * self._values[index]) @ vectors.T + np.outer(z, z)
        self._values[index], self._vectors[index] = np.linalg.eigh(precision)
        self.uncorrected = (self.uncorrected + 1) % self._spec.tau

    def predict(self, multipliers: Floats, level_db: float) -> tuple[Floats, Floats]:
        """Every arm's mean above the level in dB, and its variance as a share of the prior's."""
        _, _, noise_ratio, discount, _ = self._spec
        features = np.einsum("kr,krs->ks", multipliers[self._places] * self._has, self._vectors)
        sums = np.einsum("kr,krs->ks", self._sums[0] - level_db * self._sums[1], self._vectors)
        solved = features / (np.maximum(self._values, 0) + noise_ratio * discount**self.uncorrected)
        return np.einsum("ks,ks->k", solved, sums), noise_ratio * np.einsum("ks,ks->k", solved, features)
