import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hil.policies import kernels
from support import shared_file

NUS = (1.5, 2.5, math.inf)
RADIAL = {"circle": kernels.circle_kernel, "sphere": kernels.sphere_kernel, "so3": kernels.rotation_kernel}


def cases(name):
    space = json.loads(shared_file("reference/kernel-reference.json").read_text())["spaces"][name]
    assert space["cases"]
    return [(space, case, case["lengthscale"], float(case["nu"])) for case in space["cases"]]


@pytest.mark.parametrize("name", RADIAL)
def test_radial_kernels_match_the_reference(name):
    for space, case, lengthscale, nu in cases(name):
        assert RADIAL[name](space["distances"], lengthscale, nu) == pytest.approx(case["k"], abs=1e-5)


def test_both_torus_kernels_match_the_reference():
    for space, case, lengthscale, nu in cases("torus2"):
        assert kernels.torus_kernel(space["offsets"], lengthscale, nu) == pytest.approx(case["k"], abs=1e-5)
        product = kernels.circle_kernel(space["offsets"], lengthscale, nu).prod(axis=1)
        assert product == pytest.approx(case["product_of_circles"], abs=1e-5)


@pytest.mark.parametrize("levels", [2, 4, 8])
def test_cycle_kernel_matches_the_reference(levels):
    for space, case, lengthscale, nu in cases(f"cycle_{levels}"):
        table = kernels.cycle_kernel(levels, lengthscale, nu)
        assert table[space["distances"]] == pytest.approx(case["k"], abs=1e-5)


@pytest.mark.parametrize("lengthscale", [0.1, 0.7, 3.0])
@pytest.mark.parametrize("dimension", [1, 3])
def test_torus_kernel_is_the_euclidean_one_summed_over_images(lengthscale, dimension):
    offsets = np.vstack(
        [np.random.default_rng(0).normal(0, lengthscale, (5, dimension)), np.zeros(dimension)]
    )
    turns = np.stack(np.meshgrid(*[np.arange(-7, 8)] * dimension), axis=-1).reshape(-1, dimension)
    z = math.sqrt(5) / lengthscale * np.linalg.norm(offsets[:, None] + 2 * np.pi * turns, axis=-1)
    images = ((1 + z + z**2 / 3) * np.exp(-z)).sum(axis=1)
    assert kernels.torus_kernel(offsets, lengthscale) == pytest.approx(images / images[-1], abs=1e-6)


@given(seed=st.integers(0, 2**32), lengthscale=st.floats(0.1, 10), nu=st.sampled_from(NUS))
def test_gram_matrices_are_positive_semi_definite(seed, lengthscale, nu):
    rng = np.random.default_rng(seed)
    rotations = Rotation.from_quat(rng.normal(size=(14, 4)))
    directions = rotations.apply([1, 0, 0])
    angles, levels = rng.uniform(-7, 7, (14, 3)), rng.integers(8, size=(14, 100))
    grams = [
        kernels.sphere_kernel(np.arccos(np.clip(directions @ directions.T, -1, 1)), lengthscale, nu),
        kernels.rotation_kernel([(one.inv() * rotations).magnitude() for one in rotations], lengthscale, nu),
        kernels.circle_kernel(angles[:, None, 0] - angles[:, 0], lengthscale, nu),
        kernels.torus_kernel(angles[:, None] - angles, lengthscale, nu),
        kernels.lattice_kernel(levels[:, None] - levels, 8, lengthscale, nu),
    ]
    for gram in grams:
        assert gram.diagonal() == pytest.approx(1)
        assert np.linalg.eigvalsh(gram).min() > -1e-9


@pytest.mark.parametrize(("lengthscale", "nu"), [(0, 2.5), (math.nan, 2.5), (1, 0.5)])
def test_bad_settings_are_refused(lengthscale, nu):
    with pytest.raises(ValueError, match="must be"):
        kernels.sphere_kernel([0.1], lengthscale, nu)
