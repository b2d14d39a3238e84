"""The codebook and surface baselines, each on the problem that it was made for."""

import math

import numpy as np
import pytest

from hil.policies import Codebook, DiscreteTorus, PolicyError, Sphere, make_policy
from hil.policies.periodic import estimate_period
from support.beams import arc, fan, play, play_losses, surface_loss

SURFACE = DiscreteTorus(32, 4)


@pytest.mark.parametrize(
    ("name", "memory", "weight_at"),
    [
        ("sliding-ucb", {"window": 30}, lambda ages: ages < 30),
        ("discounted-ucb", {"discount": 0.9}, lambda ages: 0.9**ages),
    ],
)
def test_forgetting_bandits_play_the_textbook_index(name, memory, weight_at):
    policy, rng = (
        make_policy(name, Codebook(5), exploration=1, noise_db=2, **memory),
        np.random.default_rng(0),
    )
    arms, rewards_db = [], []
    for t in range(300):
        arm = policy.select(t)
        if t >= 5:
            weights = weight_at(np.arange(t)[::-1])
            counts, totals = np.bincount(arms, weights), np.bincount(arms, weights * np.array(rewards_db))
            bonuses = 2 * np.sqrt(2 * math.log(weights.sum() + 1) / counts.clip(1e-99))
            assert arm == (totals / counts.clip(1e-99) + bonuses).argmax()
        arms.append(arm)
        rewards_db.append(rng.normal(-80 + 2 * arm, 2))
        policy.update(t, arm, rewards_db[-1])


@pytest.mark.parametrize("name", ["sliding-ucb", "discounted-ucb"])
@pytest.mark.parametrize("scale", [0.1, 5])
def test_forgetting_bandits_notice_an_arm_that_became_better(name, scale):
    tables = -80 + scale * np.array([[0, 4, 1, 2], [7, 4, 1, 2]])
    ours, still = (
        play(make_policy(n, Codebook(4)), tables, 1200, scale / 5, 0, None, 600) for n in (name, "ucb1")
    )
    assert ours[800:].mean() < 0.3 * scale < still[800:].mean()


def test_a_window_shorter_than_the_codebook_still_reaches_every_arm():
    losses = play(make_policy("sliding-ucb", Codebook(20), window=5), np.arange(20), 20)
    assert len(set(losses)) == 20


def test_periods_are_found_in_noise_with_ttis_missing():
    rng, right = np.random.default_rng(0), 0
    for period in [*range(2, 25)] * 2:
        ttis = 1000 + np.flatnonzero(rng.random(110) > 0.1)
        right += (
            estimate_period(ttis, rng.normal(0, 5, period)[ttis % period] + rng.normal(0, 0.5, len(ttis)), 24)
            == period
        )
    assert right >= 42


def test_noise_drift_and_one_blockage_have_no_period():
    rng, ttis = np.random.default_rng(0), np.arange(96)
    for _ in range(15):
        noise, start = rng.normal(0, 0.5, 96), rng.integers(80)
        for rewards_db in (
            noise,
            noise.cumsum(),
            noise - 20 * ((start < ttis) & (ttis < start + rng.integers(40))),
        ):
            assert estimate_period(ttis, rewards_db, 24) == 1


@pytest.mark.parametrize("stride", [1, 3])
def test_periodic_dodges_a_rotating_blocker(stride):
    tables = np.array([[0.0, -8, -20, -15]] * 5 + [[-20.0, -8, -20, -15]] * 3)
    policy, rng, losses = make_policy("periodic", Codebook(4)), np.random.default_rng(0), []
    for t in range(0, 1000 * stride, stride):
        arm = policy.select(t)
        policy.update(t, arm, tables[t % 8, arm] + rng.normal(0, 0.5))
        losses.append(tables[t % 8].max() - tables[t % 8, arm])
    assert policy.notes()["period"] == 8
    assert np.mean(losses[500:]) < 1  # the best fixed arm loses 4.5 dB


def test_periodic_keeps_to_its_budget_and_then_plays_as_sliding_ucb():
    space, table = Codebook(12), np.arange(12.0)
    periodic, sliding = make_policy("periodic", space, budget=300), make_policy("sliding-ucb", space)
    noise, differing = np.random.default_rng(0).normal(0, 0.5, 800), []
    for t in range(800):
        arm = periodic.select(t)
        if not 12 <= t < 300 and arm != sliding.select(t):
            differing.append(t)
        for policy in (periodic, sliding):
            policy.update(t, arm, table[arm] + noise[t])
    assert periodic.notes() == {"period": None, "estimating_ttis": 288}
    assert not differing


@pytest.mark.parametrize("beams", [2, 3, 4, 5, 16, 61])
def test_unimodal_finds_any_peak_of_a_shuffled_arc_within_its_budget(beams):
    space = Sphere(np.random.default_rng(0).permutation(arc(beams).points))
    for peak in space.points:
        assert not play(make_policy("unimodal", space), space.points @ peak, 110)[100:].any()


@pytest.mark.parametrize("beams", [16, 32, 61, 64, 256])
def test_unimodal_spends_its_budget_and_no_more(beams):
    losses = play(make_policy("unimodal", Codebook(beams), budget=1000), -np.abs(np.arange(beams) - 3), 1400)
    assert 900 < np.flatnonzero(losses).max() < 1000


def test_unimodal_refuses_a_fan_and_can_search_again():
    with pytest.raises(PolicyError, match="cannot serve"):
        make_policy("unimodal", fan(6, 4))
    tables = -np.abs(np.arange(40.0) - [[7], [31]])
    losses = play(make_policy("unimodal", Codebook(40), period=200), tables, 400, 0.2, ttis_per_row=200)
    assert losses[199] == losses[399] == 0


@pytest.mark.parametrize(
    ("name", "most_db"), [("csm", 4.5), ("cross-entropy", 1.5), ("annealing", 4.5), ("phase-retrieval", 0.2)]
)
def test_surface_methods_align_rayleigh_cells(name, most_db):
    losses = [
        play_losses(
            make_policy(name, SURFACE, seed), surface_loss(SURFACE, np.random.default_rng(seed)), 1000
        )
        for seed in range(3)
    ]
    assert np.mean(losses, axis=0)[-100:].mean() < most_db  # random cells lose about 13 dB


def test_csm_takes_conditional_means_of_linear_power():
    policy, rng = make_policy("csm", SURFACE, probes=90, period=100), np.random.default_rng(0)
    probes, rewards_db = np.array([policy.select(t) for t in range(90)]), rng.normal(-80, 8, 90)
    for t in range(90):
        policy.update(t, probes[t], rewards_db[t])
    means = [[np.mean(10 ** (rewards_db[cell == level] / 10)) for level in range(4)] for cell in probes.T]
    held = [(policy.select(t) == np.argmax(means, axis=1)).all() for t in range(90, 102)]
    assert held == [True] * 10 + [False] * 2


@pytest.mark.parametrize("states", [None, [1, 0.7 * np.exp(2.9j)]])
def test_phase_retrieval_solves_one_bit_cells(states):
    space = DiscreteTorus(48, 2, states=states)
    for seed in range(3):
        loss = surface_loss(space, np.random.default_rng(seed))
        assert play_losses(make_policy("phase-retrieval", space, seed), loss, 330)[-1] < 0.7


def test_cross_entropy_moves_towards_the_elite():
    policy = make_policy("cross-entropy", DiscreteTorus(2, 2), population=4, elite=0.5, rate=0.4)
    for t, (levels, reward_db) in enumerate([([0, 0], -9), ([1, 0], -1), ([0, 1], -7), ([1, 1], -2)]):
        policy.update(t, levels, reward_db)
    assert policy.probabilities == pytest.approx(np.array([[0.3, 0.7], [0.5, 0.5]]))
