import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.policies import Codebook, DiscreteTorus, Product, Rotations, Sphere, Torus


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sphere([[1, 0]]), r"shape \(K, 3\), not \(1, 2\)"),
        (lambda: Sphere(np.empty((0, 3))), r"not \(0, 3\)"),
        (lambda: Sphere([[1, 0, 0], [0, 2, 0]]), "row 1 has length 2"),
        (lambda: Sphere([[1, 0, 0], [np.nan, 0, 0]]), "finite, but row 1"),
        (lambda: Sphere([[1, 0, 0]], weights=np.ones((2, 4))), r"weights must be numbers of shape \(1, N\)"),
        (lambda: Torus([[1j]]), "all real"),
        (lambda: Torus([[1], [1, 2]]), "must be numbers"),
        (lambda: Torus(np.zeros((65_537, 1))), "number of arms .* 65,536"),
        (lambda: Rotations([[0, 0, 0, 0]]), "length 0"),
        (lambda: Codebook(0), "from 1 to"),
        (lambda: Codebook(2.5), "whole number"),
        (lambda: DiscreteTorus(4, 1), "levels must be"),
        (lambda: DiscreteTorus(10**6, 2), "elements must be"),
        (lambda: DiscreteTorus(4, 2, positions=np.zeros((3, 3))), "positions must be"),
        (lambda: DiscreteTorus(4, 2, states=[1, 1, 1]), "states must be"),
        (lambda: Product(Codebook(2), 3), "two spaces"),
    ],
)
def test_bad_input_is_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_sizes_and_default_states():
    surface = DiscreteTorus(100, 8)
    assert Product(Codebook(3), surface).size == 3 * 8**100
    assert DiscreteTorus(1, 4).states == pytest.approx([1, 1j, -1, -1j])


def test_a_space_keeps_its_own_copy():
    points = np.eye(3)
    space = Sphere(points)
    points[0] = 9
    assert space.points.tolist() == np.eye(3).tolist()


@given(st.integers(0, 5 * 3**4 * 2 - 1))
def test_arms_and_indices_correspond(index):
    space = Product(Product(Codebook(5), DiscreteTorus(4, 3)), Codebook(2))
    (beam, levels), last = arm = space.arm_at(index)
    assert (beam, *levels, last) == np.unravel_index(index, (5, 3, 3, 3, 3, 2))
    assert space.index(arm) == index
