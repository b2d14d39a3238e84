"""A GP posterior by plain batch algebra, to check the incremental ones against."""

import numpy as np

from hil.policies import Codebook, Sphere, Torus, kernels

FIXED = {"level_db": -70.0, "amplitude_db": 6.0, "noise_db": 0.5}


def gram_of(space, lengthscale, nu):
    if isinstance(space, Codebook):
        return np.eye(space.size)
    if isinstance(space, Torus):
        return kernels.circle_kernel(space.points[:, None] - space.points, lengthscale, nu).prod(axis=-1)
    cosines = np.clip(space.points @ space.points.T, -1, 1)
    if isinstance(space, Sphere):
        return kernels.sphere_kernel(np.arccos(cosines), lengthscale, nu)
    return kernels.rotation_kernel(2 * np.arccos(np.abs(cosines)), lengthscale, nu)


def batch(gram, arms, rewards_db, level_db, amplitude_db, noise_db, counts=1):
    cross = amplitude_db**2 * gram[arms]
    solved = np.linalg.solve(cross[:, arms] + noise_db**2 * np.eye(len(arms)) / counts, cross)
    sd_db = np.sqrt(amplitude_db**2 - (solved * cross).sum(axis=0))
    return np.array([level_db + (np.asarray(rewards_db) - level_db) @ solved, sd_db])
