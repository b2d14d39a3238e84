"""The arithmetic inside `auto`, against plain batch computations."""

import itertools
import subprocess
import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hil.policies import DiscreteTorus
from hil.policies.auto.aperture import Aperture, WaveGrid
from hil.policies.auto.field_filter import symmetric_product, update_covariance
from hil.policies.auto.selection import MAX_DEFICIT, ModelSelector, log_density
from hil.policies.auto.side_lobe_probe import SideLobeProbe
from support import ROOT

seeded = given(st.integers(0, 2**32))
quick = settings(max_examples=15, deadline=None, derandomize=True)


@quick
@seeded
def test_the_triangular_filter_is_the_dense_one(seed):
    rng = np.random.default_rng(seed)
    root, (vector, kept, fresh) = rng.normal(size=(9, 9)), rng.random((3, 9))
    dense, product = root @ root.T, np.full(9, np.nan)
    lower = np.tril(dense)
    symmetric_product(lower, vector, product)
    assert np.allclose(product, dense @ vector)
    update_covariance(lower, vector, kept, fresh)
    assert np.allclose(
        lower, np.tril((dense - np.outer(vector, vector)) * np.outer(kept, kept) + np.diag(fresh))
    )


@quick
@seeded
def test_waves_are_plane_waves_whatever_the_order_of_the_cells(seed):
    rng = np.random.default_rng(seed)
    positions = rng.permutation([(0, 0.37 * y, 0.24 * z) for y in range(5) for z in range(3)])[:13]
    waves = WaveGrid(Aperture(DiscreteTorus(13, 2, positions)), 2, 1000)
    dense = np.exp(2j * np.pi * waves.directions @ (positions - positions.mean(axis=0))[:, 1:].T)
    reflections, amplitudes = rng.normal(size=13) + 0j, rng.normal(size=len(dense)) + 0j
    assert np.allclose(waves.responses(reflections), dense @ reflections)
    assert np.allclose(waves.at_cells(amplitudes), amplitudes @ dense)


@quick
@seeded
def test_alignment_is_within_a_tenth_of_a_decibel_of_trying_everything(seed):
    space = DiscreteTorus(5, 4)
    direct, *cells = np.random.default_rng(seed).normal(size=12).view(complex)
    best = np.abs(space.states[list(itertools.product(range(4), repeat=5))] @ cells + direct).max()
    levels = Aperture(space).aligned(np.array(cells), direct)
    assert 20 * np.log10(best / abs(space.states[levels] @ cells + direct)) < 0.1


def test_the_density_integrates_to_one():
    errors = np.linspace(-100, 100, 4001)
    assert np.isclose(
        np.trapezoid([np.exp(log_density(error, 4.0)) for error in errors], errors), 1, atol=1e-3
    )


def test_a_model_far_behind_comes_back_soon():
    selector = ModelSelector(2)
    for _ in range(1000):
        selector.record([0.0, -1.0])
    for _ in range(int(MAX_DEFICIT)):
        selector.record([-1.0, 0.0])
    assert selector.leader == 0
    for _ in range(5):
        selector.record([-1.0, 0.0])
    assert selector.leader == 1


def test_the_side_lobe_probe_sees_a_deep_blockage_end():
    """While all arms read alike, a probe costs less than the fade adds to the budget."""
    points = np.linspace(-1, 1, 21)[:, None]
    probe, tracked = SideLobeProbe(points, np.random.default_rng(0)), 10
    for t in range(130):
        probed = probe.choose(t, points[tracked], 0.1)
        arm = tracked if probed is None else probed
        probe.learn(t, arm, 0.0 if arm == tracked and not 50 <= t < 100 else -30.0, points[tracked], 0.1)
    assert probe.level_db > -1


def test_the_suite_prints_a_row_with_intervals():
    code = (
        "import run, scenes; run.against_tuned({'torus': scenes.Simulated('torus', 30, 3)}, run.Trials(None))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT / "benchmarks/auto_suite", text=True
    )
    _, name, seeds, auto, tuned, ratio, _ = printed.splitlines()[2].split("|")
    assert (name.strip(), int(seeds)) == ("torus", 3)
    means_db = [float(cell.split("±")[0]) for cell in (auto, tuned)]
    assert np.isclose(float(ratio.split()[0]), means_db[1] / means_db[0], rtol=0.03)
