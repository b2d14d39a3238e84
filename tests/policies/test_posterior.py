"""The incremental posterior against a plain batch computation with the public kernels."""

import math
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hil.policies import Codebook, DiscreteTorus, Product, Rotations, Sphere, Torus, kernels, make_policy
from support.batch_gp import FIXED, batch, gram_of
from support.beams import arc, beam_table, fan, play

LONG_RUN = int(os.environ.get("HIL_GP_STEPS", 30_000))
SPACES = [
    Sphere(Rotation.random(30, rng=1).apply([1, 0, 0])),
    Sphere(np.vstack([arc(6).points] * 2)),
    Torus(np.random.default_rng(0).uniform(0, 7, (30, 2))),
    Rotations(Rotation.random(30, rng=0).as_quat()),
    Codebook(7),
]


@given(
    space=st.sampled_from(SPACES),
    nu=st.sampled_from([1.5, 2.5, math.inf]),
    lengthscale=st.sampled_from([0.3, 1.0]),
    window=st.sampled_from([None, 2, 9, 25]),
    seed=st.integers(0, 2**32),
)
def test_readings_in_any_order_give_the_batch_posterior(space, nu, lengthscale, window, seed):
    rng = np.random.default_rng(seed)
    length = None if isinstance(space, Codebook) else lengthscale
    policy = make_policy("gp-ucb", space, window=window, nu=nu, lengthscale=length, **FIXED)
    arms, rewards_db = rng.integers(space.size, size=70), rng.normal(-70, 1, 70)
    for t in np.argsort(np.arange(70) + rng.normal(0, 5, 70)):
        policy.update(t, arms[t], rewards_db[t])
    kept = slice(-(window or 70), None)
    expected = batch(gram_of(space, lengthscale, nu), arms[kept], rewards_db[kept], **FIXED)
    assert np.array(policy.posterior()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("window", [None, 200])
def test_no_drift_or_growth_in_a_long_run(window):
    """HIL_GP_STEPS=1000000 runs the full length."""
    space, rng = fan(16, 8), np.random.default_rng(0)
    policy = make_policy("gp-ucb", space, window=window, lengthscale=0.2, **FIXED)
    table = beam_table(space, rng) - 50
    arms, rewards_db = rng.integers(space.size, size=LONG_RUN), rng.normal(0, 0.5, LONG_RUN)
    for t in range(LONG_RUN):
        if t % 3:
            arms[t] = policy.select(t)
        rewards_db[t] += table[arms[t]]
        policy.update(t, arms[t], rewards_db[t])
        if t == 3000:
            early_bytes = len(pickle.dumps(policy))
    kept = slice(-(window or LONG_RUN), None)
    sites, where, counts = np.unique(arms[kept], return_inverse=True, return_counts=True)
    means_db = np.bincount(where, rewards_db[kept]) / counts
    expected = batch(gram_of(space, 0.2, 2.5), sites, means_db, counts=counts, **FIXED)
    assert np.abs(policy.posterior() - expected).max() < 1e-6
    assert len(pickle.dumps(policy)) < 1.05 * early_bytes


@pytest.mark.parametrize("window", [None, 30])
def test_the_posterior_is_exact_in_every_step_while_settings_are_learned(window):
    space, rng = arc(48), np.random.default_rng(1)
    table, policy = beam_table(space, rng, 3, 1), make_policy("gp-ucb", space, window=window)
    arms, rewards_db, grams, changes = [], [], {}, 0
    for t in range(250):
        arms.append(policy.select(t) if t % 2 else int(rng.integers(48)))
        rewards_db.append(table[arms[-1]] + rng.normal(0, 0.3 if t < 120 else 3))
        policy.update(t, arms[-1], rewards_db[-1])
        changes += policy.notes() is not None
        settings = policy.gp.describe()
        length = settings.pop("lengthscale")
        if length not in grams:
            grams[length] = gram_of(space, length, 2.5)
        kept = slice(-(window or 250), None)
        expected = batch(grams[length], arms[kept], rewards_db[kept], **settings)
        assert np.abs(policy.posterior() - expected).max() < 1e-4
    assert changes >= 3
    assert len(grams) > 1


def test_local_search_ends_where_no_single_change_raises_the_batch_bound():
    beams, rng = arc(6), np.random.default_rng(0)
    space = Product(beams, DiscreteTorus(4, 3))
    policy = make_policy("gp-ucb", space, window=20, exploration=1, lengthscale=[0.4, 2.0], **FIXED)
    points = np.array([space.encode(space.arm_at(index)) for index in range(space.size)])
    offsets = points[:, None] - points
    gram = gram_of(beams, 0.4, 2.5)[np.ix_(points[:, 0], points[:, 0])]
    gram *= kernels.lattice_kernel(offsets[..., 1:], 3, 2.0)
    indices, rewards_db = rng.integers(space.size, size=80), rng.normal(-70, 3, 80)
    at_a_maximum = []
    for t, index in enumerate(indices):
        policy.update(t, space.arm_at(index), rewards_db[t])
        kept = slice(max(t - 19, 0), t + 1)
        mean_db, sd_db = batch(gram, indices[kept], rewards_db[kept], **FIXED)
        bound, chosen = mean_db + sd_db, space.index(policy.select(t + 1))
        assert bound[chosen] >= bound[indices[kept][mean_db[indices[kept]].argmax()]] - 1e-6
        at_a_maximum.append(bound[chosen] > bound[(offsets[chosen] != 0).sum(axis=1) == 1].max() - 0.05)
    assert np.mean(at_a_maximum) > 0.6


@pytest.mark.parametrize(("lengthscale", "amplitude_db", "noise_db"), [(0.1, 10, 0.5), (0.3, 4, 2)])
def test_settings_are_recovered_from_a_draw_of_the_gp(lengthscale, amplitude_db, noise_db):
    space, rng = fan(24, 12), np.random.default_rng(0)
    draw = np.linalg.cholesky(gram_of(space, lengthscale, 2.5) + 1e-8 * np.eye(288)) @ rng.normal(size=288)
    policy = make_policy("gp-ucb", space)
    for t, arm in enumerate(rng.integers(288, size=3000).tolist()):
        policy.update(t, arm, -60 + amplitude_db * draw[arm] + rng.normal(0, noise_db))
    learned = policy.gp.describe()
    assert 1 / 1.6 < learned["lengthscale"] / lengthscale < 1.6
    assert 1 / 1.5 < learned["amplitude_db"] / amplitude_db < 1.5
    assert 1 / 1.3 < learned["noise_db"] / noise_db < 1.3
    assert learned["level_db"] == pytest.approx(-60, abs=amplitude_db)


@pytest.mark.parametrize(("name", "value"), [*FIXED.items(), ("lengthscale", 0.123)])
def test_one_setting_can_be_fixed_while_the_rest_are_learned(name, value):
    space = arc()
    policy = make_policy("gp-ucb", space, **{name: value})
    before = policy.gp.describe()
    play(policy, beam_table(space, np.random.default_rng(0), 8, 1) - 60, 200, noise_db=2)
    after = policy.gp.describe()
    assert after[name] == pytest.approx(value)
    assert sum(after[other] != before[other] for other in after) >= 2
