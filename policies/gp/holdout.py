"""Compares the intrinsic and Euclidean kernels by how well they predict a recorded run's held-out arms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hil.policies.base import checked_reward
from hil.policies.gp.covariance import Covariance, KernelName, LengthIds
from hil.policies.gp.hyperparameters import MIN_NOISE_DB
from hil.policies.spaces import Arm, Codebook, DiscreteTorus, Floats, Integers, Space, Torus

MIN_STRETCH_ARMS, MAX_STRETCH_ARMS = 8, 200  # distinct arms: enough to fit, and few enough to factor quickly
MAX_STRETCHES = 8  # bounds the time taken on a long run
HELD_OUT_SHARE = 0.25
_NOISE_RATIOS = 2.0 ** np.arange(-14, 5, 0.5)


@dataclass(frozen=True)
class KernelScore:
    """One kernel's predictions. The arrays have the same readings in the same order for every kernel."""

    log_densities: Floats  # natural log of the predictive density per dB
    errors_db: Floats
    stretches: Integers  # which stretch each reading is from: readings in one are not independent
    lengthscales: list[float]  # one for each part of the space
    amplitude_db: float
    noise_db: float

    @property
    def log_density(self) -> float:
        """The mean of `log_densities`; higher is better."""
        return float(self.log_densities.mean())

    @property
    def rms_error_db(self) -> float:
        """The root mean square of `errors_db`; lower is better."""
        return math.sqrt(np.square(self.errors_db).mean())


class _Stretch(NamedTuple):
    points: Integers
    rewards_db: Floats
    training: int  # how many of the first points are fitted; the rest are held out


class _Fit(NamedTuple):
    log_likelihood: float
    length_ids: LengthIds
    noise_ratio: float
    amplitude_db: float


def _stretches(
    space: Space, arms: Sequence[Arm], rewards_db: Sequence[float], span: int, seed: int
) -> list[_Stretch]:
    """Evenly spread parts of the run, each with the first reading of its distinct arms in a random order."""
    rng = np.random.default_rng(seed)
    span = min(span, max(len(arms), 1))
    most = min(MAX_STRETCHES, max(1, 2048 // len(space.radices)), len(arms) // span)
    stretches = []
    for start in np.linspace(0, len(arms) - span, most).astype(int).tolist():
        firsts: dict[bytes, int] = {}
        for step in range(start, start + span):
            firsts.setdefault(space.encode(arms[step]).tobytes(), step)
            if len(firsts) == MAX_STRETCH_ARMS:
                break
        if len(firsts) >= MIN_STRETCH_ARMS:
            steps = rng.permutation(list(firsts.values())).tolist()
            points = np.array([space.encode(arms[step]) for step in steps])
            readings_db = np.array([checked_reward(rewards_db[step]) for step in steps])
            training = round(len(steps) * (1 - HELD_OUT_SHARE))
            stretches.append(_Stretch(points, readings_db - readings_db[:training].mean(), training))
    return stretches


def _fit_noise(covariance: Covariance, length_ids: LengthIds, stretches: list[_Stretch]) -> _Fit:
    """The likeliest noise ratio and amplitude at these lengthscales. Each stretch's level is integrated out."""
    squares, log_det = np.zeros((2, len(_NOISE_RATIOS)))
    for points, rewards_db, training in stretches:
        values, vectors = np.linalg.eigh(covariance.gram(length_ids, points[:training]), UPLO="L")
        inverse = 1 / (np.maximum(values, 0) + _NOISE_RATIOS[:, None])
        ones, rewards = vectors.sum(axis=0), rewards_db[:training] @ vectors
        one_one = inverse @ ones**2
        squares += inverse @ rewards**2 - (inverse @ (ones * rewards)) ** 2 / one_one
        log_det += np.log(one_one) - np.log(inverse).sum(axis=1)
    count = sum(stretch.training - 1 for stretch in stretches)
    variances = np.maximum(squares / count, MIN_NOISE_DB**2)
    scores = -(squares / variances + count * np.log(variances) + log_det) / 2
    best = scores.argmax()
    return _Fit(float(scores[best]), length_ids, float(_NOISE_RATIOS[best]), math.sqrt(variances[best]))


def _predict(covariance: Covariance, fit: _Fit, stretch: _Stretch) -> tuple[Floats, Floats]:
    """Errors and their predicted variances, at the held-out arms."""
    points, rewards_db, n = stretch
    lower = np.tril(covariance.gram(fit.length_ids, points), -1)
    gram = lower + lower.T + (1 + fit.noise_ratio) * np.eye(len(points))
    solved = np.linalg.solve(gram[:n, :n], np.c_[np.ones(n), gram[:n, n:]])
    from_ones, weights = solved[:, 0], solved[:, 1:]
    unexplained = 1 - weights.sum(axis=0)
    mean_db = rewards_db[:n] @ weights + unexplained * (from_ones @ rewards_db[:n]) / from_ones.sum()
    variances = 1 + fit.noise_ratio - (weights * gram[:n, n:]).sum(axis=0) + unexplained**2 / from_ones.sum()
    return rewards_db[n:] - mean_db, fit.amplitude_db**2 * variances


def _score(covariance: Covariance, stretches: list[_Stretch]) -> KernelScore:
    length_ids = covariance.first_ids
    for place, part in enumerate(covariance.parts):
        grid = [(*length_ids[:place], i, *length_ids[place + 1 :]) for i in range(len(part.lengthscales))]
        fit = max(_fit_noise(covariance, other, stretches) for other in grid)
        length_ids = fit.length_ids
    errors_db, variances = np.hstack([_predict(covariance, fit, stretch) for stretch in stretches])
    return KernelScore(
        log_densities=-(errors_db**2 / variances + np.log(2 * np.pi * variances)) / 2,
        errors_db=errors_db,
        stretches=np.repeat(np.arange(len(stretches)), [len(s.points) - s.training for s in stretches]),
        lengthscales=covariance.lengthscales(length_ids),
        amplitude_db=fit.amplitude_db,
        noise_db=fit.amplitude_db * math.sqrt(fit.noise_ratio),
    )


def compare_kernels(
    space: Space,
    arms: Sequence[Arm],
    rewards_db: Sequence[float],
    span: int = 400,
    nu: float = 2.5,
    seed: int = 0,
) -> dict[KernelName, KernelScore]:
    """Score "intrinsic", "euclidean" and, where arms are phases, "embedding" on one trial, in time order.

    The channel counts as still for `span` readings. In each of up to 8 such stretches a quarter of the distinct
    arms is held out, so that no repeat gives an answer away. The settings maximise the marginal likelihood of the
    rest. The result is empty if the space has no geometry, or no stretch has 8 distinct arms.
    """
    if len(arms) != len(rewards_db):
        raise ValueError(f"there are {len(arms)} arms but {len(rewards_db)} rewards")
    if span < MIN_STRETCH_ARMS or nu not in (1.5, 2.5, math.inf):
        raise ValueError(
            f"span must be {MIN_STRETCH_ARMS} or more and nu 1.5, 2.5 or inf, not {span!r} and {nu!r}"
        )
    stretches = _stretches(space, arms, rewards_db, span, seed)
    if not stretches or all(isinstance(part, Codebook) for part in space.parts):
        return {}
    names: list[KernelName] = ["intrinsic", "euclidean"]
    if any(isinstance(part, Torus | DiscreteTorus) for part in space.parts):
        names.append("embedding")
    return {name: _score(Covariance(space, nu, [None] * len(space.parts), name), stretches) for name in names}
