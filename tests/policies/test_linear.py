"""The policies that are linear in features: RW-GPB, decay LinUCB and Exp3."""

import numpy as np
import pytest

from hil.policies import Codebook, make_policy
from hil.policies.linear.exp3 import optimal_design
from hil.policies.linear.features import spectral_features
from support.batch_gp import gram_of
from support.beams import arc, play, walk_tables

ARC = arc(24)
CONTEXTUAL = ["rw-gpb", "decay-linucb"]


def losses_with_context(policy, contexts, tables, noise_db=0.1):
    noise, losses = np.random.default_rng(1).normal(0, noise_db, len(tables)), []
    for t, (context, table) in enumerate(zip(contexts, tables, strict=True)):
        arm = policy.select(t, context)
        policy.update(t, arm, table[arm] + noise[t], context)
        losses.append(table.max() - table[arm])
    return np.array(losses)


def test_spectral_features_reproduce_the_kernel():
    features = spectral_features(ARC, 24, lengthscale=0.3)
    assert features @ features.T == pytest.approx(gram_of(ARC, 0.3, 2.5), abs=0.01)


@pytest.mark.parametrize(
    ("name", "own"), [("rw-gpb", {"tau": 1}), ("rw-gpb", {"tau": 40}), ("decay-linucb", {})]
)
@pytest.mark.parametrize("space", [ARC, Codebook(3), Codebook(24)], ids=repr)
def test_the_recursion_is_the_batch_weighted_gp_on_the_same_features(name, own, space):
    policy, rng = make_policy(name, space, discount=0.95, noise_ratio=0.1, **own), np.random.default_rng(0)
    arms, rewards_db = rng.integers(space.size, size=150), rng.normal(-80, 5, 150)
    contexts = [None if t < 5 or t % 4 == 0 else rng.normal(300, 20, 2) for t in range(150)]
    for t in range(150):
        policy.update(t, arms[t], rewards_db[t], contexts[t])
    seen = np.array([policy.features(context)[arm] for arm, context in zip(arms, contexts, strict=True)])
    level_db = np.mean([rewards_db[arms == arm].mean() for arm in set(arms)])
    for context in (None, [310, 290]):
        asked = policy.features(context)
        # The regulariser has been discounted since the last correction, which raises the prior variance.
        prior = 0.95**-policy.regression.uncorrected
        cross = prior * seen @ asked.T
        solved = np.linalg.solve(prior * seen @ seen.T + np.diag(0.1 / 0.95 ** np.arange(150)[::-1]), cross)
        variances = prior * np.square(asked).sum(axis=1) - (solved * cross).sum(axis=0)
        expected = [level_db + (rewards_db - level_db) @ solved, policy.amplitude_db * np.sqrt(variances)]
        assert policy.posterior(context) == pytest.approx(np.array(expected), abs=1e-6)
    assert (policy.regression.uncorrected > 0) == (own == {"tau": 40})


def test_rw_gpb_follows_a_moving_band():
    contexts = np.random.default_rng(0).uniform(-np.pi, np.pi, (1500, 2))
    inside = np.abs(contexts[:, 1] - np.sin(contexts[:, 0] + 2 * np.pi * np.arange(1500) / 4000)) < 0.8
    tables = np.c_[np.full(1500, 0.1), inside]
    curved, straight = (
        losses_with_context(make_policy(n, Codebook(2)), contexts, tables) for n in CONTEXTUAL
    )
    assert curved[500:].mean() < 0.7 * min(0.1 * (1 - inside.mean()), straight[500:].mean())


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_every_arm_of_a_large_codebook_learns_from_context(name):
    policy = make_policy(name, Codebook(64))
    for t in range(512):
        policy.update(t, t // 2 % 64, -80 + 10 * (t % 2), [t % 2])
    assert (policy.posterior([1])[0] - policy.posterior([0])[0]).min() > 1


def test_decay_linucb_relearns_a_slope_that_turned_round():
    contexts = np.random.default_rng(0).uniform(100, 120, (1000, 1))
    tables = (contexts - 110) * [1, 0, -1] * np.repeat([1, -1], 500)[:, None] - 80
    losses = losses_with_context(make_policy("decay-linucb", Codebook(3), discount=0.97), contexts, tables)
    assert max(losses[200:500].mean(), losses[800:].mean()) < 0.3  # without context, 5 dB


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_units_of_context_do_not_matter_and_it_may_come_and_go(name):
    places = np.random.default_rng(0).integers(2, size=500)
    tables, given = walk_tables(ARC, 2, period=2)[places], np.arange(500) // 50 % 3 > 0

    def losses(origin, unit, absent):
        contexts = [
            [origin + unit * place, 1.5] if has else absent for place, has in zip(places, given, strict=True)
        ]
        return losses_with_context(make_policy(name, ARC), contexts, tables)

    metres = losses(4096, 64, None)
    assert (losses(0, 2**-14, [np.nan, 1.5]) == metres).all()
    assert metres[200:][given[200:]].mean() < 0.4 * metres[200:][~given[200:]].mean()


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_without_context_a_walker_is_followed(name):
    assert play(make_policy(name, ARC), walk_tables(ARC, 1000, period=4000), 1000, 0.5).mean() < 1.5


def test_a_context_that_changes_length_is_refused():
    policy = make_policy("rw-gpb", ARC)
    policy.update(0, 0, -80, [1, 2])
    with pytest.raises(ValueError, match="had 2 numbers, and now has 3"):
        policy.update(1, 0, -80, [1, 2, 3])


def test_the_optimal_design_for_a_parabola_is_its_ends_and_middle():
    probabilities = optimal_design(np.vander(np.linspace(-1, 1, 9), 3))
    assert probabilities[[0, 4, 8]] == pytest.approx([1 / 3] * 3, abs=0.06)


@pytest.mark.parametrize("space", [ARC, Codebook(24)], ids=repr)
def test_exp3_linear_comes_to_prefer_the_best_arm_on_average(space):
    tables = walk_tables(ARC, 1, period=1) + np.random.default_rng(0).normal(0, 4, (7, 24))
    policy = make_policy("exp3-linear", space)
    play(policy, tables, 2000)
    means_db = tables.mean(axis=0)
    assert means_db.max() - policy.probabilities() @ means_db < 0.3 * (means_db.max() - means_db.mean())
