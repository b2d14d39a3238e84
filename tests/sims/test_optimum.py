"""The best configuration of a surface, against trying them all."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.sims.devices.optimum import SurfaceOptimum

STATES = {
    "1-bit": np.array([1, -1 + 0j]),
    "3 levels": np.exp(2j * np.pi * np.arange(3) / 3 + 0.4j),
    "8 levels": np.exp(2j * np.pi * np.arange(8) / 8),
    "unequal": np.array([0.57 * np.exp(-2.7j), 0.8 * np.exp(0.2j)]),
    "on and off": np.array([0, 1 + 0j]),
    "one inside, out of order": np.array([1, -1 - 0.3j, 0.1, 0.9j, -0.5j]),
    "in a line": np.array([-1, 0.2, 1, 0.5]) * np.exp(0.3j),
    "repeated": np.array([1j, 1, 1j]),
    "all alike": np.array([0.5j, 0.5j]),
}


def complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def brute_force(states, direct, gains, cells):
    sums = cells @ np.array(list(itertools.product(states, repeat=cells.shape[-1]))).T
    return (abs(direct[..., None] + gains[:, None, None] * sums[:, None]) ** 2).sum(axis=2).max(axis=(1, 2))


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([1, 6]), st.sampled_from([0, 0.3, 5]))
def test_narrowband_is_exact_and_wideband_is_never_beaten(seed, count, ports, direct_scale):
    rng = np.random.default_rng(seed)
    for states, parts in itertools.product(STATES.values(), (1, 6)):
        direct, gains = direct_scale * complex_normal(rng, 3, ports, parts), complex_normal(rng, ports)
        cells = complex_normal(rng, 3, parts, count)
        cells[0, :, 0] = 0
        found, best = (
            SurfaceOptimum(states).over_ports(direct, gains, cells),
            brute_force(states, direct, gains, cells),
        )
        assert found == pytest.approx(best) if parts == 1 else (found >= best * (1 - 1e-9)).all()


@pytest.mark.parametrize("states", STATES.values(), ids=STATES)
def test_cells_that_tie_are_no_trouble(states):
    direct, gains, cells = np.full((1, 1, 1), 0.5j), np.ones(1), np.array([[[1, 1, -1, 1j]]])
    found = SurfaceOptimum(states).over_ports(direct, gains, cells)
    assert found == pytest.approx(brute_force(states, direct, gains, cells))


@pytest.mark.parametrize("levels", [2, 4, 8])
def test_quantisation_costs_sinc_squared(levels):
    cells = np.exp(2j * np.pi * np.random.default_rng(0).uniform(size=(1, 16_000)))
    best = SurfaceOptimum(np.exp(2j * np.pi * np.arange(levels) / levels)).narrowband(np.zeros(1), cells)
    assert best / 16_000**2 == pytest.approx(np.sinc(1 / levels) ** 2, rel=0.02)
